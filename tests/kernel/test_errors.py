"""Bad programs and bad arguments get an error that names the place and the way out."""

import numpy as np
import pytest

import uop
from uop_conformance.random_kernels import define

# The body of `f(a, m, n)`, what the carets point at, and a part of the message.
REFUSED = [
    ("x = {1: 2}", "{1: 2}", "cannot contain this syntax"),
    ("try:\n    pass\nfinally:\n    pass", "try:", "Test for the case with `if`"),
    ("def g():\n    pass", "def g():", "Define it outside"),
    ("return sorted(a)", "sorted(a)", "cannot call sorted"),
    ("return np.fft.fft(a)", "np.fft.fft(a)", "cannot call fft"),
    ("return uop.float32(n)", "uop.float32(n)", r"np.float32\(x\)"),
    ("return math.sqrt(n, n)", "math.sqrt(n, n)", r"In a kernel it is `sqrt\(x\)`"),
    ("return math.fsum(a)", "math.fsum(a)", "cannot call fsum"),
    ("return math.ldexp(1, a[0])", "math.ldexp(1, a[0])", "exponent of `ldexp` must be an integer"),
    ("return np.linalg.norm(m[0], n)", "np.linalg.norm(m[0], n)", "takes a constant number"),
    ("return np.linalg.norm(np.eye(2), 2)", "np.linalg.norm(np.eye(2), 2)", "np.linalg.svd"),
    ("return math.sine(n)", "math.sine", "has no `sine`"),
    ("return a.argsort()", "a.argsort", "has no `argsort`"),
    ("return 'é' and nowhere", "nowhere", "`nowhere` is not defined"),
    ("if n:\n    x = 1\nreturn x", "x", "`x` may be unset"),
    ("for i in range(n):\n    pass\nreturn i", "i", "`i` may be unset"),
    ("for i in range(n):\n    if i:\n        a[i] = x\n    x = i", "x", "`x` may be unset"),
    ("x = 1\nif n:\n    x = m[0]\nreturn x", "x", r"array \(float64\[3\]\) on one path"),
    ("x = (1, 2)\nwhile n:\n    x = 1\nreturn x", "x", "tuple of 2 on one path"),
    ("x = np.uint64(n)\nx = np.int8(n)", "x", "no dtype holds both"),
    ("x = 300\nx = np.uint8(n)", "x", "300 is out of range for uint8"),
    (
        "b = a.copy()\nfor _ in range(n):\n    a, b = b, a\n    a[0] = 1",
        "b",
        "cannot be swapped",
    ),
    ("return a[n / 2]", "a[n / 2]", "index must be an integer"),
    ("return a[a]", "a[a]", "index must be an integer"),
    ("return a[n, n]", "a[n, n]", "2 indices are too many"),
    ("return a + 1", "a + 1", "Write a loop"),
    ("return m[0] + np.zeros(2)", "m[0] + np.zeros(2)", r"cannot broadcast the shape \(2,\)"),
    ("return m[0] @ np.eye(2)", "m[0] @ np.eye(2)", r"shapes \(3,\) and \(2, 2\)"),
    ("return a[0] & 1", "a[0] & 1", "takes integers or booleans"),
    ("if m[0] > 0:\n    pass", "m[0] > 0", "has no truth value"),
    ("x, y = m[0]", "x, y", "cannot unpack 3 values into 2"),
    ("x = [1, 2]\nx[0] = 3", "x[0]", "Use an array"),
    ("x = np.zeros(2, int)\nx += 0.5", "x += 0.5", "cannot put a result of float64"),
    ("x = np.zeros(int(a[0]))", "np.zeros(int(a[0]))", "known when the kernel starts"),
    ("SMALL[0] = 1", "SMALL[0]", "cannot be written"),
    ("return LARGE[n]", "LARGE", "Pass this array as an argument"),
    ("if n:\n    return 1", "if n:", "this path returns nothing"),
    ("if n:\n    return\nreturn 1", "return", "this path returns nothing"),
    ("return a[1:]", "return a[1:]", "cannot return an array"),
    ("return f(a, m, n - 1)", "f(a, m, n - 1)", "calls itself"),
    ("print(f'{a[0]:d}')", "print(f'{a[0]:d}')", "cannot format"),
    ("best = 0.0\nfor i in uop.parallel(n):\n    best = a[i]", "best", "would race"),
    ("s = 0.0\nfor i in uop.parallel(n):\n    s += 1\n    a[i] = s", "s", "both reduced and read"),
    ("s = 0.0\nfor i in uop.parallel(n):\n    s += 1\n    s *= 2", "s", "would race"),
    ("s = 0.0\nfor i in uop.parallel(n):\n    s = a[i] - s", "s", "would race"),
    ("for i in uop.parallel(n):\n    x = i\nreturn x", "x", "belongs to one iteration"),
    ("for i in uop.parallel(n):\n    break", "break", "cannot be left early"),
    ("for i in uop.parallel(n):\n    while n:\n        return 1", "return 1", "left early"),
    (
        "c = np.zeros(99, int)\nfor i in uop.parallel(n):\n    c[0] += .5",
        "c[0] += .5",
        "atomically",
    ),
    (
        "u, v = np.ones(2), np.ones(2)\nfor i in range(n):\n    u = v if i else u\n    u[0] += 1",
        "v if i else u",
        "may or may not be",
    ),
    ("x = m[0] if n else m[0] * 2\nx[0] = 1", "x[0]", "a view of another on some paths"),
    ("x = m[0] if n else m[0] * 2\nm[0, 0] = 1\nreturn x[0]", "x[0]", "may or may not be"),
    ("u = np.ones(2)\nv = u if n else u * 2\nv[0] = 5\nreturn u[0]", "u[0]", "may or may not be"),
    (
        (
            "u, v = np.ones(2), np.ones(2)\n"
            "for i in range(n):\n    v[0] += 1\n    a[i] = u[0]\n    v = u"
        ),
        "u[0]",
        "may or may not be",
    ),
]


@pytest.mark.parametrize(("body", "blamed", "message"), REFUSED)
def test_a_refusal_points_at_the_users_text(body, blamed, message):
    text = "def f(a, m, n):\n" + "".join(f"    {line}\n" for line in body.split("\n"))
    kernel = uop.kernel(define(text, SMALL=np.zeros(3), LARGE=np.zeros(100)))
    with pytest.raises(uop.CompileError, match=message) as caught:
        kernel(np.zeros(100), np.zeros((5, 3)), 2)
    _, where, line, carets, advice = str(caught.value).split("\n")
    assert line.strip() == text.split("\n")[int(where.split()[-1]) - 1].strip()
    assert line[carets.index("^") : len(carets)] == blamed
    assert advice.endswith((".", "?"))


def test_an_error_in_a_helper_also_shows_the_call():
    def helper(x):
        return x.nothing

    with pytest.raises(uop.CompileError, match=r"return x\.nothing") as caught:
        uop.kernel(lambda x: 1 + helper(x))(1)
    assert "1 + helper(x)" in caught.value.__notes__[0]


def test_a_function_with_no_source_says_where_to_define_it():
    with pytest.raises(uop.CompileError, match="in a file or a notebook"):
        uop.kernel(eval("lambda: 1"))()


@pytest.mark.parametrize("annotation", ["str", "'missing'", "tuple[int, int]", "list[int]"])
def test_an_annotation_that_means_nothing_is_refused(annotation):
    with pytest.raises(uop.CompileError, match=rf"\n {{13}}\^{{{len(annotation)}}}\n"):
        uop.kernel(define(f"def f(x: {annotation}):\n    pass\n"))(1)


@uop.kernel
def fill(a: uop.Array[uop.float32, 1], value: uop.int8, n: int, k: uop.Const[int] = 1):
    a[n] = value * k


_A = np.zeros(3, np.float32)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (
            (np.zeros(3), 1, 0),
            uop.DTypeError,
            "`a` must be a 1-d array of float32, but is a 1-d .*64",
        ),
        ((_A[None], 1, 0), uop.ShapeError, "`a` must be a 1-d array of float32, but is a 2-d"),
        (([0.0], 1, 0), uop.DTypeError, r"`a` must be a 1-d array of float32, but is list \[0.0\]"),
        ((_A.astype(complex), 1, 0), uop.DTypeError, "`a` is an array of complex128"),
        ((np.ma.array(_A), 1, 0), uop.DTypeError, "`a` is a masked array"),
        ((_A, 1.5, 0), uop.DTypeError, "`value` must be one int8, but is float 1.5"),
        ((_A, _A, 0), uop.DTypeError, "`value` must be one int8, but is a 1-d array"),
        ((_A, 128, 0), OverflowError, "`value` is 128, which is out of range for int8"),
        ((_A, 1, "0"), uop.DTypeError, "`n` must be one int, but is str '0'"),
        ((_A, 1, 2**63), OverflowError, "`n` is 9223372036854775808"),
        ((_A, 1, 0, 2.0), uop.DTypeError, "`k` must be a constant int, but is float 2.0"),
        ((_A, 1), TypeError, "missing a required argument: 'n'"),
        ((np.broadcast_to(_A, 3), 1, 0), ValueError, "`a` is read-only, but the kernel writes it"),
    ],
)
def test_a_wrong_argument_names_its_parameter_and_nothing_runs(arguments, error, message):
    fill(np.zeros(3, np.float32), 1, 0)
    with pytest.raises(error, match=rf"^fill\(\): .*{message}"):
        fill(*arguments)
    assert not _A.any()


def test_the_decorator_refuses_what_it_cannot_use():
    with pytest.raises(TypeError, match="takes a function"):
        uop.kernel(print)
    with pytest.raises(uop.DTypeError, match="default_float must be"):
        uop.kernel(default_float=uop.int32)
    with pytest.raises(TypeError, match="a dtype and a number of dimensions"):
        uop.Array[uop.float32, 1.5]
