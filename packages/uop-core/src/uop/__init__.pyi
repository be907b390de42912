"""The names that `uop.namespace` finds at run time, for editors and type checkers."""

from uop import nn as nn
from uop import optim as optim
from uop.dtypes import DType as DType
from uop.dtypes import bfloat16 as bfloat16
from uop.dtypes import bool_ as _bool
from uop.dtypes import float16 as float16
from uop.dtypes import float32 as float32
from uop.dtypes import float64 as float64
from uop.dtypes import int8 as int8
from uop.dtypes import int16 as int16
from uop.dtypes import int32 as int32
from uop.dtypes import int64 as int64
from uop.dtypes import uint8 as uint8
from uop.dtypes import uint16 as uint16
from uop.dtypes import uint32 as uint32
from uop.dtypes import uint64 as uint64
from uop.errors import AxisError as AxisError
from uop.errors import CompileError as CompileError
from uop.errors import DeviceError as DeviceError
from uop.errors import DTypeError as DTypeError
from uop.errors import FileFormatError as FileFormatError
from uop.errors import GradientError as GradientError
from uop.errors import MissingPackageError as MissingPackageError
from uop.errors import ModelError as ModelError
from uop.errors import OptionError as OptionError
from uop.errors import PluginError as PluginError
from uop.errors import RankError as RankError
from uop.errors import RewriteError as RewriteError
from uop.errors import ShapeError as ShapeError
from uop.errors import StateError as StateError
from uop.errors import TraceError as TraceError
from uop.errors import UnsupportedError as UnsupportedError
from uop.errors import UnusableDeviceError as UnusableDeviceError
from uop.errors import UopError as UopError
from uop.errors import VerifyError as VerifyError
from uop.plugins.registry import devices as devices
from uop.ranks import world as world
from uop.runtime.driver import synchronize as synchronize
from uop.runtime.profile import profile as profile
from uop.settings import Options as Options
from uop.settings import current_options as current_options
from uop.settings import options as options
from uop_kernel import *  # noqa: F403
from uop_tensor import *  # noqa: F403

bool = _bool
