"""A function that is to be translated: its source, its parameters and what they ask for."""

from __future__ import annotations

from functools import cached_property
from types import FunctionType

from uop.signatures import signature_of
from uop_kernel.annotations import Annotation, enclosing_names, read_annotations
from uop_kernel.source import Source
from uop_kernel.translate.builder import Settings


class Definition:
    """A kernel has settings. A plain function that a kernel calls has none."""

    def __init__(self, function: FunctionType, settings: Settings | None = None) -> None:
        self.source, self.settings = Source(function), settings
        self.signature = signature_of(function, follow_wrapped=False)
        self._enclosing = enclosing_names(function) if settings else {}

    @cached_property
    def annotations(self) -> dict[str, Annotation]:
        """Python ignores those of a plain function, and so does a kernel that calls it."""
        self._require_plain_parameters()
        return read_annotations(self.source, self._enclosing) if self.settings else {}

    def _require_plain_parameters(self) -> None:
        parameters = self.source.definition.args
        if rest := parameters.kwarg or (parameters.vararg if self.settings else None):
            raise self.source.error(
                rest, "a kernel takes a fixed list of parameters", "Name each parameter."
            )
