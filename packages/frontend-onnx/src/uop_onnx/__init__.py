"""Runs ONNX models. Its public spelling is `uop.onnx`."""

from uop_onnx import backend
from uop_onnx.model import Model, load
from uop_onnx.ports import Port

__all__ = ["Model", "Port", "backend", "load"]
