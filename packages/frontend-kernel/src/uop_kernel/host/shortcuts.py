"""Repeats a launch through a function that is written for it, with its tests in a straight line.

Every call but a launcher's first comes through here. One that fails a test has run nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any

import numpy as np

from uop.runtime.profile import ACTIVE
from uop.settings import current_options
from uop_kernel.captures import MISSING, Captures
from uop_kernel.host.arguments import ADDRESSES, address_of
from uop_kernel.host.launcher import Launcher
from uop_kernel.specialisation import NARROW

AGAIN: Any = object()
"""What a repeat gives if its arrays overlap, or if other code is now due."""
_Call = Callable[..., Any]

_SOURCE = """
def call(*args, **keywords):
    if len(args) == {count} and not keywords:
        [{names}] = args
        if {fits}:
            addresses = [{addresses}]
            if {apart}:
                {counting}
                scalars = {scalars}
                if is_bare and not profiles():
                    return function(addresses, sizes, scalars, options, None)
                return launch(addresses, scalars, args)
    return otherwise(*args, **keywords)
"""


@lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    return compile(source, "<uop kernel call>", "exec")


class _Scope(dict[str, Any]):
    def refer(self, value: object) -> str:
        self[name := f"value{len(self)}"] = value
        return name


def repeat_of(launcher: Launcher) -> _Call:
    """For arguments that are known to have the launcher's types and layouts."""
    return _written(launcher, _Scope(), [], lambda *args: AGAIN)


def entry_of(launcher: Launcher, args: Sequence[Any], otherwise: _Call) -> _Call:
    """For any arguments: it tests that they are like `args`, in less time than a look-up takes."""
    if any(type(x) not in (np.ndarray, int, float, bool) for x in args):
        return otherwise
    scope = _Scope()
    refer = scope.refer
    fits = [f"{refer(current_options)}() is options"]
    for n, x in enumerate(args):
        fits.append(f"type(a{n}) is {refer(type(x))}")
        if type(x) is int:
            fits.append(f"(0 <= a{n} <= {NARROW}) is {0 <= x <= NARROW}")
        elif type(x) is np.ndarray:
            fits += [f"a{n}.dtype is {refer(x.dtype)}", f"a{n}.flags.num == {x.flags.num}"]
            fits += [f"a{n}.shape == {refer(x.shape)}", f"a{n}.strides == {refer(x.strides)}"]
    return _written(launcher, scope, fits, otherwise)


def _captures_hold(captures: Captures, refer: Callable[[object], str]) -> str:
    """Mostly each is the very object that it was, which is the quicker test."""
    same = [f"{refer(x)}.get({name!r}, missing) is {refer(y)}" for x, name, y in captures.globals]
    for owner, name, value in captures.attributes:
        same.append(f"getattr({refer(owner)}, {name!r}, missing) is {refer(value)}")
    are_current = f"{refer(captures.are_current)}()"
    return are_current if captures.containers else f"({' and '.join(same)} or {are_current})"


def _written(launcher: Launcher, scope: _Scope, fits: list[str], otherwise: _Call) -> _Call:
    """Sizes are names in the source, so that launchers of other sizes share its compile."""
    scope |= {
        "words": ADDRESSES,
        "address_of": address_of,
        "missing": MISSING,
        "profiles": ACTIVE.get,
        "otherwise": otherwise,
        "launch": launcher.launch,
        "function": launcher.function,
        "is_bare": launcher.is_bare,
        "options": launcher.options,
        "measures": launcher.measures,
        "sizes": launcher.sizes,
        "usage": launcher.usage,
    }
    refer = scope.refer
    fits.append(_captures_hold(launcher.program.captures, refer))
    is_counted = launcher.usage.due < math.inf or not launcher.is_own
    if is_counted:
        fits.append(f"usage.calls + 1 < usage.due and usage.is_own is {launcher.is_own}")
    address = "address_of(a{})" if ADDRESSES is None else "words[id(a{}) >> 3]"
    addresses = [address.format(n) + (f" + {refer(by)}" if by else "") for n, by in launcher.arrays]
    apart = [
        f"not {refer(-b_bytes)} < addresses[{b}] - addresses[{a}] < {refer(a_bytes)}"
        for a, b, a_bytes, b_bytes in launcher.hazards
    ]
    scalars = [f"{refer(convert)}(a{n})" if convert else f"a{n}" for n, convert in launcher.scalars]
    source = _SOURCE.format(
        count=len(launcher.names),
        names=", ".join(f"a{n}" for n in range(len(launcher.names))),
        fits=" and ".join(fits),
        addresses=", ".join(addresses),
        counting="usage.calls += 1" if is_counted else "",
        apart=" and ".join(apart) or "True",
        scalars=f"[*measures, {', '.join(scalars)}]" if scalars else "measures",
    )
    names = dict(scope)  # Python looks up globals quickly only in a plain dict.
    exec(_compiled(source), names)
    call: _Call = names.pop("call")
    return call
