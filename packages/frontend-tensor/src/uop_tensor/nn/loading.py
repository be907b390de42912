"""`load_state_dict`: finds every fault and converts every value before it writes any."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from uop.errors import StateError
from uop.ir import tensors
from uop.runtime.device import MESH_JOINER, may_meet
from uop_tensor.creation import asarray, from_dlpack
from uop_tensor.elementwise import isnan
from uop_tensor.gradients.transforms import no_grad
from uop_tensor.nn.state import settle
from uop_tensor.sharding import mesh_over
from uop_tensor.tensor import Tensor, compute


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def is_array(value: object) -> bool:
    return isinstance(value, Tensor | np.ndarray | np.generic) or hasattr(value, "__dlpack__")


def misfit(value: Any, shape: tuple[int, ...]) -> str | None:
    """Why a value cannot be written to a tensor of this shape."""
    if not is_array(value):
        return f"is of type {type(value).__name__}, not a tensor"
    return None if tuple(value.shape) == shape else f"has shape {tuple(value.shape)}, not {shape}"


def refuse(owner: str, faults: Sequence[str]) -> None:
    if faults:
        listed = "".join(f"\n  {fault}" for fault in faults)
        raise StateError(f"this state does not fit {owner}, so nothing was loaded:{listed}")


def placed(value: Any, device: str) -> Tensor:
    """A copy of any library's array, with no history."""
    if not isinstance(value, Tensor | np.ndarray | np.generic):
        value = from_dlpack(value, copy=True)
    with no_grad():
        return asarray(value, device=device, copy=True)


def _home(value: Any, like: Tensor) -> str:
    if isinstance(value, Tensor):
        return value.device
    return mesh_over(like.device).home.name if MESH_JOINER in like.device else like.device


def beside(value: Any, like: Tensor) -> Tensor:
    """A copy on another tensor's device, and split as that is if it has the same shape."""
    if MESH_JOINER not in like.device or tuple(value.shape) != like.shape:
        return placed(value, like.device)
    home = _home(value, like)
    with no_grad():
        near = placed(value, home if may_meet(home, like.device) else like.device)
        return compute(tensors.placed_like, near, like)


def _converted(value: Any, like: Tensor) -> Tensor:
    # Cast where it is, since the target's device may lack the dtype that it has now.
    home = _home(value, like)
    value = value.astype(like.dtype.numpy) if isinstance(value, np.ndarray) else value
    return beside(placed(value, home).astype(like.dtype), like)


def _overwrite(pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
    """Give each target its value. Memory is shared until either is written, and never copied."""
    pairs = list(pairs)
    settle(*(value for _, value in pairs))
    with no_grad():
        for target, value in pairs:
            target.__uop_assign__(value.uop)


def load(
    owner: str,
    targets: Mapping[str, Tensor],
    given: Mapping[str, Any],
    optional: Collection[str],
    strict: bool,
) -> IncompatibleKeys:
    if not isinstance(given, Mapping):
        raise TypeError(
            f"load_state_dict takes a dict, such as uop.load(path), not {type(given).__name__}"
        )
    sources: dict[Tensor, str] = {}
    faults = []
    for name, target in targets.items():
        if name not in given:
            continue
        first = sources.setdefault(target, name)
        if (fault := misfit(given[name], target.shape)) is not None:
            faults.append(f"{name!r} {fault}")
        elif first != name and _differ(given[first], given[name], target):
            faults.append(f"{first!r} and {name!r} differ, but are one tied weight")
    keys = IncompatibleKeys(
        [name for name, x in targets.items() if x not in sources and name not in optional],
        [name for name in given if name not in targets],
    )
    if strict:
        kinds = zip(("missing", "unexpected"), keys, strict=True)
        faults[:0] = [f"{kind}: {', '.join(map(repr, names))}" for kind, names in kinds if names]
    refuse(owner, faults)
    _overwrite((target, _converted(given[name], target)) for target, name in sources.items())
    return keys


def _differ(first: Any, second: Any, like: Tensor) -> bool:
    if first is second or misfit(first, like.shape):
        return False
    a, b = _converted(first, like), _converted(second, like)
    return not ((a == b) | (isnan(a) & isnan(b))).all()
