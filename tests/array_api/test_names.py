"""No name or parameter of the standard is missing, and inspection tells the truth."""

import inspect
import math
import operator

import array_api_strict as strict
import numpy as np
import pytest

import uop
from support.numpy_dtypes import DTYPES
from uop_conformance.comparisons import assert_same
from uop_conformance.samples import counting

NOT_STANDARD = {"Device", "ArrayAPIStrictFlags", "__version__"}
NAMES = [name for name in strict.__all__ if name not in NOT_STANDARD and "strict" not in name]
EXTENSIONS = [
    f"{part}.{name}" for part in ("linalg", "fft") for name in getattr(strict, part).__all__
]
FACTORISATIONS = "cholesky det eigh eigvalsh inv matrix_rank pinv qr slogdet solve svd svdvals"
METHODS = """
    x.clip(-1,2) x.round() x.round(1) (x*100).astype('int32').round(-1) x.T.ravel() x.real x.imag
    x.conj() x.dot(x.T) x.dot(x[0]) x.dot(x[1,2]) x.take([1,0],1) x.repeat(2,axis=0) x.nonzero()[1]
    x.argsort(0) x.cumprod(1) x[0].searchsorted(x) x.diagonal(1) x.trace()
"""


def assert_takes_the_same(found, expected):
    """Every call that fits `expected` fits `found`, with the same defaults."""
    own = inspect.signature(found).parameters
    wanted = inspect.signature(expected).parameters.values()
    for position, parameter in enumerate(wanted):
        if parameter.kind is parameter.KEYWORD_ONLY:
            match = own[parameter.name]
        else:
            match = list(own.values())[position]
            assert match.kind is not match.KEYWORD_ONLY, (found, parameter)
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            assert match.name == parameter.name, found
            assert match.kind is not match.POSITIONAL_ONLY, (found, parameter)
        if parameter.default is not parameter.empty:
            is_sentinel = type(parameter.default).__name__ == "Undef"
            assert match.default == (None if is_sentinel else parameter.default), (found, parameter)


def test_every_name_exists_with_the_standards_parameters():
    assert uop.__array_api_version__ == strict.__array_api_version__ == "2025.12"
    for name in NAMES + EXTENSIONS:
        found, expected = map(operator.attrgetter(name), (uop, strict))
        if name.startswith("fft.") or name.removeprefix("linalg.") in FACTORISATIONS.split():
            with pytest.raises(NotImplementedError, match=f"{name} is not supported"):
                found(uop.eye(2))
        elif inspect.isfunction(expected):
            assert_takes_the_same(found, expected)


def test_every_method_and_attribute_exists():
    members = vars(type(strict.asarray(1)))
    private = {"__buffer__", "__annotations__", "__new__"}
    for name, member in members.items():
        if name not in private and (name.startswith("__") or not name.startswith("_")):
            assert hasattr(uop.Tensor, name), name
            if name in ("__dlpack__", "__array_namespace__"):
                assert_takes_the_same(getattr(uop.Tensor, name), member)
    x = uop.asarray(2.5)
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2023.12") is uop
    assert x.to_device("interp", stream=None).device == "interp"
    assert complex(x) == 2.5


def test_the_constants_are_pythons():
    assert (uop.e, uop.pi, uop.inf, uop.newaxis) == (math.e, math.pi, math.inf, None)
    assert math.isnan(uop.nan)


def test_inspection_describes_what_creation_does():
    info, expected = uop.__array_namespace_info__(), strict.__array_namespace_info__()
    assert info.capabilities() == expected.capabilities()
    assert uop.ones((1,) * info.capabilities()["max dimensions"]).sum().item() == 1
    assert uop.zeros(1).device == info.default_device() in info.devices()
    with uop.options(device="interp"):
        assert info.default_device() == "interp"
    defaults = info.default_dtypes(device="cpu")
    assert defaults.keys() == expected.default_dtypes().keys()
    assert defaults["real floating"] is uop.asarray(1.0).dtype
    assert defaults["integral"] is uop.asarray(1).dtype
    assert defaults["indexing"] is uop.argsort(uop.ones(2)).dtype
    for kind in (None, "bool", "integral", "numeric", ("real floating", "signed integer")):
        names = {name for name in expected.dtypes(kind=kind) if "complex" not in name}
        assert info.dtypes(kind=kind) == {name: getattr(uop, name) for name in names}


def test_a_dtype_equals_numpys_spellings_of_it_and_no_others():
    for own in DTYPES:
        dtype = uop.zeros(1, own).dtype
        assert np.zeros(1, dtype).dtype == own
        assert dtype.kind == ("f" if own.name == "bfloat16" else own.kind)
        for other in DTYPES:
            spellings = (other, other.type, other.name)
            assert {dtype == x for x in spellings} == {own == other} == {other == dtype}
            assert {dtype != x for x in spellings} == {own != other}
        assert dtype not in (None, "nothing", 3, uop.complex64)


@pytest.mark.parametrize("expression", METHODS.split())
def test_numpys_methods_give_its_answers(expression):
    array = counting(2, 3) * 0.75 - 1.5
    assert_same(eval(expression, {"x": uop.asarray(array)}), eval(expression, {"x": array}))


def test_sizes_in_bytes_and_fill_are_numpys():
    x = uop.zeros((2, 3), uop.int16)
    x[0].fill(7)
    assert (x.itemsize, x.nbytes, x.ravel().tolist()) == (2, 12, [7, 7, 7, 0, 0, 0])
