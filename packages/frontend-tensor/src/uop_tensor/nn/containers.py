"""Sequences and dicts of modules or parameters. Each item is an attribute, named by its key."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any, ClassVar, Self, TypeVar, overload

from uop_tensor.nn.module import Module
from uop_tensor.nn.parameter import Parameter
from uop_tensor.tensor import Tensor

T = TypeVar("T")


class _Container(Module):
    _kind: ClassVar[type[Any]] = Module

    def _items(self) -> dict[str, Any]:
        return self._members(self._kind)

    def _checked(self, value: object) -> Any:
        if self._kind is Parameter and type(value) is Tensor:
            return Parameter(value)
        if not isinstance(value, self._kind):
            raise TypeError(
                f"{type(self).__name__} holds only nn.{self._kind.__name__}s, not {value!r}"
            )
        return value

    def __len__(self) -> int:
        return len(self._items())


class _List(_Container, MutableSequence[T]):
    def __init__(self, items: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._replace(() if items is None else items)

    def _replace(self, items: Iterable[Any]) -> None:
        checked = [self._checked(item) for item in items]
        for name in self._items():
            delattr(self, name)
        for position, item in enumerate(checked):
            setattr(self, str(position), item)

    def __iter__(self) -> Iterator[T]:
        return iter(self._items().values())

    def __contains__(self, value: object) -> bool:
        return any(item is value for item in self)

    def _name_at(self, index: int) -> str:
        names = list(self._items())
        if not -len(names) <= index < len(names):
            raise IndexError(f"index {index} is out of range for {len(names)} items")
        return names[index]

    def _slice(self, index: slice) -> Self:
        return type(self)(list(self)[index])

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Any:
        return (
            self._slice(index) if isinstance(index, slice) else getattr(self, self._name_at(index))
        )

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, slice):
            items = list(self)
            items[index] = value
            self._replace(items)
        else:
            setattr(self, self._name_at(index), self._checked(value))

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._replace(items)

    def insert(self, index: int, value: T) -> None:
        """Put an item before `index`, and number the items again."""
        self[index:index] = [value]

    def append(self, value: T) -> Self:  # type: ignore[override]
        """Add an item at the end."""
        if str(len(self)) in self._items():  # As in a slice, which keeps its names.
            self._replace(list(self))
        setattr(self, str(len(self)), self._checked(value))
        return self

    def extend(self, values: Iterable[T]) -> Self:  # type: ignore[override]
        """Add several items at the end."""
        for value in [self._checked(value) for value in values]:
            self.append(value)
        return self

    def __add__(self, other: Iterable[T]) -> Self:
        return self[:].extend(other)


class _Dict(_Container, MutableMapping[str, T]):
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, items: Mapping[str, Any] | Iterable[tuple[str, Any]] | None = None) -> None:
        super().__init__()
        self.update(() if items is None else items)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def __getitem__(self, key: str) -> T:
        found: T = self._items()[key]
        return found

    def __setitem__(self, key: str, value: T) -> None:
        self._register(key, self._checked(value), self._kind)

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        delattr(self, key)


class ModuleList(_List[Module]):
    """A list whose modules belong to the model."""


class ModuleDict(_Dict[Module]):
    """A dict whose modules belong to the model."""


class ParameterList(_List[Parameter]):
    """A list whose parameters belong to the model."""

    _kind = Parameter


class ParameterDict(_Dict[Parameter]):
    """A dict whose parameters belong to the model."""

    _kind = Parameter


class Sequential(_List[Module]):
    """Modules that are called in turn. One dict gives them names."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        if len(modules) == 1 and isinstance(modules[0], dict):
            super().__init__()
            for name, module in modules[0].items():
                self.add_module(name, self._checked(module))
        else:
            super().__init__(modules)

    def _slice(self, index: slice) -> Self:
        return type(self)(dict(list(self._items().items())[index]))

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input
