"""A case is a text, a setup and the comparison that judges them. A seed gives one."""

import dataclasses
import random
import traceback
from collections.abc import Callable
from typing import NamedTuple

from fuzzing import comparisons, tensor_programs
from fuzzing.setups import Setup, random_setup
from fuzzing.smooth_kernels import random_smooth_kernel
from support.fast_loops import random_loop
from uop.errors import UnsupportedError
from uop_conformance.random_kernels import random_kernel
from uop_conformance.random_reference import UnsuitableError

AGREED, SKIPPED, REFUSED = "agreed", "skipped", "refused"


class Kind(NamedTuple):
    share: int
    write: Callable[[int], str]
    compare: Callable[[str, Setup], None]


def _programs(writer, most):
    return lambda seed: writer(seed).write_program(1 + seed % most)


KINDS = {
    "program": Kind(40, _programs(tensor_programs.WideWriter, 7), comparisons.compare_program),
    "large": Kind(24, _programs(tensor_programs.LargeWriter, 3), comparisons.compare_program),
    "gradient": Kind(
        11, _programs(tensor_programs.GradientWriter, 4), comparisons.compare_gradient
    ),
    "large gradient": Kind(
        3, _programs(tensor_programs.LargeGradientWriter, 2), comparisons.compare_gradient
    ),
    "kernel": Kind(10, random_kernel, comparisons.compare_kernel),
    "loop": Kind(11, random_loop, comparisons.compare_loop),
    "kernel gradient": Kind(1, random_smooth_kernel, comparisons.compare_kernel_gradient),
}


class Outcome(NamedTuple):
    verdict: str
    """One of the three above, or the sort of failure, which shrinking keeps."""
    details: str = ""

    @property
    def failed(self):
        return self.verdict not in (AGREED, SKIPPED, REFUSED)


class Case(NamedTuple):
    kind: str
    text: str
    setup: Setup

    def check(self):
        KINDS[self.kind].compare(self.text, self.setup)

    def outcome(self):
        try:
            self.check()
        except UnsuitableError as error:
            return Outcome(SKIPPED, str(error))
        except UnsupportedError as error:
            return Outcome(REFUSED, str(error))
        except Exception as error:  # noqa: BLE001 - any error is a finding
            if isinstance(error, AssertionError) and error.args:
                return Outcome("wrong answer", str(error).replace(self.text, "it"))
            details = "".join(traceback.format_exception(error, limit=-6))
            function = traceback.extract_tb(error.__traceback__)[-1].name
            return Outcome(f"{type(error).__name__} in {function}", details)
        return Outcome(AGREED)

    def as_python(self):
        imports = "from fuzzing.cases import Case, Setup"
        return (
            f'{imports}\n\nCase({self.kind!r}, """\n{self.text.strip()}\n""", {self.setup}).check()'
        )


def random_case(seed, kinds=tuple(KINDS), has_opencl=False):
    draws = random.Random(f"case {seed}")
    (kind,) = draws.choices(kinds, [KINDS[name].share for name in kinds])
    setup = random_setup(draws, is_large="large" in kind, has_opencl=has_opencl)
    if kind in ("kernel", "loop"):
        setup = dataclasses.replace(setup, arguments=seed)
    if kind == "kernel":
        setup = dataclasses.replace(setup, math="strict")
    return Case(kind, KINDS[kind].write(seed), setup)
