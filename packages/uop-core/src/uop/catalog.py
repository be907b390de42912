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
ONNX = Package("uop-frontend-onnx", "uop_onnx", '".[onnx]"')
_SCHEDULE = Package("uop-schedule", "uop_schedule")

DEFAULT_DEVICE = "cpu"
DEVICES = {
    "cpu": Package("uop-backend-llvm", "uop_llvm"),
    "opencl": Package("uop-backend-opencl", "uop_opencl", '".[opencl]"'),
    "cuda": Package("uop-backend-cuda", "uop_cuda", '".[cuda,pycuda]"'),
    "interp": Package("uop-backend-interp", "uop_interp", '".[interp]"'),
}
SCHEDULERS = {"fuse": _SCHEDULE, "per_op": _SCHEDULE}
LAUNCHER_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")
"""One of these is in the environment of a process that `mpiexec` or `srun` started as a rank."""

_TENSOR_NAMES = """
    Tensor __array_api_version__ __array_namespace_info__ abs acos acosh add all any arange argmax
    argmin argsort asarray asin asinh astype atan atan2 atanh bitcast bitwise_and bitwise_invert
    bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor broadcast_arrays broadcast_shapes
    broadcast_to can_cast ceil checkpoint clip complex128 complex64 concat conj copysign cos cosh
    count_nonzero cumprod cumsum cumulative_prod cumulative_sum custom_vjp diff divide dot e einsum
    empty empty_like equal erf exp exp2 expand_dims expm1 eye fft finfo flip floor floor_divide fmod
    from_dlpack full full_like grad greater greater_equal hypot iinfo imag inf isdtype isfinite isin
    isinf isnan jit less less_equal linalg linspace load log log10 log1p log2 logaddexp logical_and
    logical_not logical_or logical_xor matmul matrix_transpose max maximum mean meshgrid min minimum
    moveaxis multiply nan negative newaxis nextafter no_grad nonzero not_equal ones ones_like pad
    permute_dims pi positive pow prod random real realize reciprocal remainder repeat reshape
    result_type roll round save searchsorted sign signbit sin sinh sort sqrt square squeeze stack
    std subtract sum take take_along_axis tan tanh tensordot tile topk tril triu trunc trunc_divide
    unique_all unique_counts unique_inverse unique_values unstack value_and_grad var vecdot vmap
    where zeros zeros_like
"""
_KERNEL_NAMES = """
    Array Const Kernel atomic_add atomic_and atomic_max atomic_min atomic_or atomic_sub atomic_xor
    kernel parallel random_bits random_normal random_uniform
"""
NAMES = dict.fromkeys(_TENSOR_NAMES.split(), TENSOR) | dict.fromkeys(_KERNEL_NAMES.split(), KERNEL)
"""The package behind each `uop.<name>` that is not core's own."""
