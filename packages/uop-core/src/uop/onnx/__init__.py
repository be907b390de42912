"""ONNX models: the public spelling of `uop_onnx`."""

from uop.onnx import backend  # First, since it says what to install.
from uop_onnx import Model, Port, load

__all__ = ["Model", "Port", "backend", "load"]
