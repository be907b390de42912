"""Repeats a kernel's last call through a function that is written for exactly those layouts.

It makes the tests of `Kernel` and `Launcher.run` in a straight line, which takes half the time, and
hands over any call that fails one.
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
from uop_kernel.captures import MISSING
from uop_kernel.host.arguments import ADDRESSES
from uop_kernel.host.launcher import Launcher
from uop_kernel.specialisation import NARROW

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


def shortcut(
    launcher: Launcher, args: Sequence[Any], otherwise: Callable[..., Any]
) -> Callable[..., Any] | None:
    """For a launcher that has just run `args`, if they are all arrays and Python numbers."""
    if ADDRESSES is None or any(type(x) not in (np.ndarray, int, float, bool) for x in args):
        return None
    scope: dict[str, Any] = {
        "words": ADDRESSES,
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

    def refer(value: object) -> str:
        scope[name := f"value{len(scope)}"] = value
        return name

    fits = [f"{refer(current_options)}() is options"]
    for n, x in enumerate(args):
        fits.append(f"type(a{n}) is {refer(type(x))}")
        if type(x) is int:
            fits.append(f"(0 <= a{n} <= {NARROW}) is {0 <= x <= NARROW}")
        elif type(x) is np.ndarray:
            fits += [f"a{n}.dtype is {refer(x.dtype)}", f"a{n}.flags.num == {x.flags.num}"]
            fits += [f"a{n}.shape == {refer(x.shape)}", f"a{n}.strides == {refer(x.strides)}"]
    captures = launcher.program.captures
    for namespace, name, value in captures.globals:
        fits.append(f"{refer(namespace)}.get({name!r}, missing) is {refer(value)}")
    for owner, name, value in captures.attributes:
        fits.append(f"getattr({refer(owner)}, {name!r}, missing) is {refer(value)}")
    if captures.containers:
        fits.append(f"{refer(captures.are_current)}()")
    is_counted = launcher.usage.due < math.inf or not launcher.is_own
    if is_counted:
        fits.append(f"usage.calls + 1 < usage.due and usage.is_own is {launcher.is_own}")
    addresses = [f"words[id(a{n}) >> 3]{f' + {by}' if by else ''}" for n, by in launcher.arrays]
    apart = [
        f"not {-b_bytes} < addresses[{b}] - addresses[{a}] < {a_bytes}"
        for a, b, a_bytes, b_bytes in launcher.hazards
    ]
    scalars = [f"{refer(convert)}(a{n})" if convert else f"a{n}" for n, convert in launcher.scalars]
    source = _SOURCE.format(
        count=len(args),
        names=", ".join(f"a{n}" for n in range(len(args))),
        fits=" and ".join(fits),
        addresses=", ".join(addresses),
        counting="usage.calls += 1" if is_counted else "",
        apart=" and ".join(apart) or "True",
        scalars=f"[*measures, {', '.join(scalars)}]" if scalars else "measures",
    )
    exec(_compiled(source), scope)
    call: Callable[..., Any] = scope.pop("call")
    return call
