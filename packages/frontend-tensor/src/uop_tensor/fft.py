"""The Array API's `fft`, which uop does not have. Each of its functions says so."""

from uop_tensor.unsupported import refusing

__getattr__ = refusing(
    "fft",
    "fft ifft fftn ifftn rfft irfft rfftn irfftn hfft ihfft fftfreq rfftfreq fftshift ifftshift",
    "uop has no Fourier transforms and no complex dtypes",
)
