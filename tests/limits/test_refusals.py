"""Past each limit of `docs/limits.md`, a process with little memory and time gets a clear error."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import uop
from limits.programs import kernel_from

TESTS = Path(__file__).parents[1]
MOST_BYTES, MOST_SECONDS = 1 << 30, 60

LIMITS = {
    "axes of a tensor": "uop.ir.tensors.MAX_RANK",
    "operands of `einsum`": "uop_tensor.graphs.einsum.MAX_OPERANDS",
    "operations in one trace": "uop_tensor.tracing.trace.MAX_OPERATIONS",
    "statements": "uop_kernel.translate.builder.MAX_STATEMENTS",
    "parameters": "uop_kernel.program.MAX_PARAMETERS",
    "items of one comprehension": "uop_kernel.translate.sequences.MAX_ITEMS",
    "elements of an array": "uop_kernel.translate.builder.MAX_UNROLLED",
    "bits of a constant": "uop_kernel.translate.scalars.MAX_CONSTANT_BITS",
    "bytes of a header": "uop_tensor.files.safetensors.MAX_HEADER_BYTES",
    "nesting of saved state": "uop_tensor.files.outline.MAX_DEPTH",
    "characters in the keys": "uop_tensor.files.outline.MAX_PATH",
    "nodes of a model": "uop_onnx.parsing.MAX_NODES",
    "nesting of functions": "uop_onnx.parsing.MAX_DEPTH",
    "trips of": "uop_onnx.ops.control.MAX_TRIPS",
}

SCRIPT = """
import functools, json, resource, sys
import numpy as np
import uop
from limits.programs import kernel_from

def run(*lines):
    kernel_from(list(lines))(np.ones(4), np.ones(4))

def inlining(depth, call):
    helpers = [f"def f{k + 1}(v): return " + call.replace("f", f"f{k}") for k in range(depth)]
    run("def f0(v): return v", *helpers, None, f"out[0] = f{depth}(x[0])")

def nested(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), [])

def endless(x):
    while True:
        x = -x

def model(text):
    import onnx.parser
    return uop.onnx.load(onnx.parser.parse_model('<opset_import: ["" : 20]>' + text))()

def header(size):
    with open("huge.safetensors", "wb") as file:
        file.write(size.to_bytes(8, "little"))
        file.truncate(size + 8)
    uop.load("huge.safetensors")

most_bytes, most_seconds, cases = json.loads(sys.argv[1])
resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, most_bytes))
resource.setrlimit(resource.RLIMIT_CPU, (most_seconds, most_seconds))
for case in cases:
    try:
        eval(case)
        print("accepted")
    except Exception as error:
        print(type(error).__name__, str(error).replace("\\n", " "), flush=True)
"""

QUICK = {
    "uop.zeros((1,) * 10**5)": "ShapeError a tensor has at most 64 axes",
    "uop.ones((1,) * 64)[None] + 1": "at most 64 axes",
    "uop.ones((2**40, 2**40))": "over 2**63 elements",
    "uop.concat([uop.ones(2**62)] * 4)[-1].item()": "over 2**63 elements",
    "(uop.ones((2**40, 1)) + uop.ones(2**40)).sum().item()": "over 2**63 elements",
    "uop.ones(2**50).numpy()": "MemoryError cpu cannot allocate 4,503,599,627,370,496 bytes",
    "uop.einsum(','.join('i' * 300), *[uop.ones(2)] * 300)": "at most 64 operands, not 300",
    "uop.diff(uop.ones(3), n=10**9)": "accepted",
    "uop.jit(len)(nested(5000))": "nests deeper than 1,000",
    "uop.save({'a': nested(5000)}, 'deep')": "nests deeper than 100",
    "header(2**36)": "names a header of 68719476736",
    "inlining(40, 'f(f(v))')": "over 20,000 statements",
    "inlining(500, 'f(v)')": "too deeply nested",
    "run('out[0] = sum(a for a in range(10**9))')": "at most 1024",
    "run('out[0] = sum(a for a in range(999) for b in range(999) for c in range(9))')": "20,000",
    "run('a = 3', *['a *= a'] * 40)": "over 8,192 bits",
    "run('out[0] = 2 ** 10**12 % 7')": "over 8,192 bits",
    "kernel_from(['pass'], ','.join(f'x{k}' for k in range(300)))(*range(300))": "at most 256",
}
LONG = {
    "uop.jit(endless)(uop.ones(2))": "TraceError jit has traced over 200,000 operations",
    """model('''g () => (y) { a = Constant<value_int = 0>()  y = Loop(, , a) <body =
    b (int64 i, bool c, int64 s) => (d, t) { d = Identity(c)  t = Identity(s) }> }''')""": "50,000",
}


@pytest.mark.parametrize("cases", [QUICK, pytest.param(LONG, marks=pytest.mark.slow)])
def test_a_program_past_a_limit_is_refused_under_a_cap(cases, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    for name in ("UOP_THREADS", "OPENBLAS_NUM_THREADS"):  # Each thread's stack counts as data.
        monkeypatch.setenv(name, "1")
    command = [sys.executable, "-c", SCRIPT, json.dumps([MOST_BYTES, MOST_SECONDS, [*cases]])]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    for (case, wanted), line in zip(cases.items(), done.stdout.splitlines(), strict=True):
        assert wanted in line, case


def test_a_trace_counts_its_writes_and_the_traces_inside_it(monkeypatch):
    monkeypatch.setattr("uop_tensor.cells.MAX_OPERATIONS", 50)

    def writes(x):
        for _ in range(51):
            x[0] = 1

    inner = uop.grad(lambda x: (x * x).sum())
    for function in (writes, lambda x: [inner(x) for _ in range(30)]):
        with pytest.raises(uop.TraceError, match="has traced over"):
            uop.jit(function)(uop.ones(2))


def test_what_is_at_a_limit_works():
    assert uop.ones((1,) * 62 + (2, 3)).mT.numpy().shape[-2:] == (3, 2)
    out = np.zeros(1)
    kernel_from(["out[0] = 2**5000 % 7"], "out")(out)
    assert out[0] == 2**5000 % 7


@pytest.mark.parametrize(("row", "constant"), LIMITS.items())
def test_the_manual_states_each_limit(row, constant):
    module, _, name = constant.rpartition(".")
    lines = (TESTS.parent / "docs/limits.md").read_text(encoding="utf-8").splitlines()
    (line,) = (x for x in lines if x.startswith(f"| {row}"))
    assert f"| {getattr(importlib.import_module(module), name):,} |" in line
