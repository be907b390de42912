"""What a plugin is written with. The hooks are listed in `hookspecs`."""

from uop.plugins.deferred import lazy
from uop.plugins.hookspecs import hookimpl
from uop.plugins.passes import Pass, PassContext

__all__ = ["Pass", "PassContext", "hookimpl", "lazy"]
