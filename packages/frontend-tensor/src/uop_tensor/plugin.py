"""Exposes this frontend's names as `uop.<name>`."""

from uop.catalog import NAMES, TENSOR
from uop.plugins import hookimpl

HOOKS_VERSION = 1


@hookimpl
def uop_frontends() -> dict[str, str]:
    return {name: TENSOR.module for name, package in NAMES.items() if package is TENSOR}
