"""What uop's own plugins provide: the one place where core mentions a plugin.

It serves to find a frontend's names without loading any plugin, and to say what to install.
"""

from importlib.util import find_spec
from typing import NamedTuple

from uop.errors import MissingPackageError


class Package(NamedTuple):
    distribution: str
    module: str
    requirement: str = "."
    """What pip is given, in a checkout, to install this package with all that it needs."""

    def is_installed(self) -> bool:
        return find_spec(self.module) is not None

    def require(self, feature: str) -> str:
        """The name of the package's module, or an error that says how to get it."""
        if not self.is_installed():
            raise MissingPackageError(
                f"{feature} needs the package {self.distribution}, which is not installed. "
                f"In a checkout of uop, run: pip install {self.requirement}",
                name=self.module,
            )
        return self.module


TENSOR = Package("uop-frontend-tensor", "uop_tensor")
KERNEL = Package("uop-frontend-kernel", "uop_kernel")
_SCHEDULE = Package("uop-schedule", "uop_schedule")

DEFAULT_DEVICE = "cpu"
DEVICES = {
    "cpu": Package("uop-backend-llvm", "uop_llvm"),
    "interp": Package("uop-backend-interp", "uop_interp", '".[interp]"'),
}
SCHEDULERS = {"fuse": _SCHEDULE, "per_op": _SCHEDULE}

_TENSOR_NAMES = """
    Tensor abs acos acosh add all any arange argmax argmin asarray asin asinh astype atan atan2
    atanh bitcast bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift
    bitwise_xor broadcast_arrays broadcast_to ceil clip concat conj copysign cos cosh cumsum
    cumulative_sum divide empty empty_like equal erf exp exp2 expand_dims expm1 eye flip floor
    floor_divide fmod from_dlpack full full_like grad greater greater_equal hypot imag isfinite
    isinf isnan jit less less_equal linspace load log log10 log1p log2 logaddexp logical_and
    logical_not logical_or logical_xor matmul matrix_transpose max maximum mean min minimum moveaxis
    multiply negative nextafter no_grad not_equal ones ones_like pad permute_dims positive pow prod
    random real realize reciprocal remainder reshape result_type round save sign signbit sin sinh
    sqrt square squeeze stack std subtract sum take take_along_axis tan tanh tril triu trunc
    trunc_divide unstack value_and_grad var where zeros zeros_like
"""
_KERNEL_NAMES = """
    Array Const Kernel atomic_add atomic_and atomic_max atomic_min atomic_or atomic_sub atomic_xor
    kernel parallel random_bits random_normal random_uniform
"""
NAMES = dict.fromkeys(_TENSOR_NAMES.split(), TENSOR) | dict.fromkeys(_KERNEL_NAMES.split(), KERNEL)
"""The package behind each `uop.<name>` that is not core's own."""
