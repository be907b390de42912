"""The errors that uop raises. Each is also the built-in error that NumPy users would catch."""


class UopError(Exception):
    """The base of every error that uop defines."""


class ShapeError(UopError, ValueError):
    """Shapes that do not fit together."""


class AxisError(UopError, ValueError, IndexError):
    """An axis that the tensor does not have, or one that is named twice."""


class DTypeError(UopError, TypeError):
    """A dtype that the operation or the device does not take."""


class DeviceError(UopError, RuntimeError):
    """A device that is unknown or unusable, or operands on different devices."""


class UnusableDeviceError(DeviceError):
    """A device that is there but cannot be opened, so that later ones of its kind may be."""


class RankError(UopError, RuntimeError):
    """Ranks of a job that cannot work together, as when they disagree on what to compute."""


class UnsupportedError(UopError, NotImplementedError):
    """A standard function that uop does not implement."""


class OptionError(UopError, ValueError):
    """An unknown option, or a value that it cannot have."""


class MissingPackageError(UopError, ImportError):
    """A feature whose package is not installed."""


class PluginError(UopError, RuntimeError):
    """Plugins that conflict, or passes whose order cannot be met."""


class TraceError(UopError, RuntimeError):
    """Python code that `jit` cannot trace."""


class GradientError(UopError, RuntimeError):
    """A gradient that cannot be taken."""


class FileFormatError(UopError, ValueError):
    """A stored file that is damaged, or in a format that this version cannot read."""


class ModelError(UopError, ValueError):
    """A loaded model that lacks an input, or has a node that cannot be evaluated."""


class StateError(UopError, RuntimeError):
    """Saved state that does not fit the module, optimiser or schedule that is to load it."""


class CompileError(UopError, RuntimeError):
    """A graph that cannot be compiled for the device."""


class VerifyError(CompileError):
    """A graph that breaks the spec of its level."""


class RewriteError(CompileError):
    """A rewrite that does not end."""
