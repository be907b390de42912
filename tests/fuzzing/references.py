"""NumPy's side of the wider programs: windows, kernels, and derivatives by a complex step."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from uop_conformance.random_reference import Reference, is_float, widened

STEP = 2.0**-100
"""Its square is lost beside any real part, and multiplying by it rounds nothing."""


def _windows(x, taps, stride, padding, dilation=1, fill=0):
    padded = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * 2, constant_values=fill)
    spans = [(size - 1) * dilation + 1 for size in taps]
    windows = sliding_window_view(padded, spans, (2, 3))
    return windows[:, :, ::stride, ::stride, ::dilation, ::dilation]


def smear(x, scale):
    """Called as a kernel between tensor ops. It is a recurrence, in place."""
    for i in range(1, len(x)):
        x[i] = x[i - 1] * scale[i] if i % 4 else -x[i]


class WideReference(Reference):
    def names(self):
        return super().names() | {"smear": smear, "stored": np.asarray, "fused": np.asarray}

    def conv2d(self, x, weight, stride, padding, dilation, groups):
        windows = _windows(widened(x), weight.shape[2:], stride, padding, dilation)
        pairs = zip(np.split(windows, groups, 1), np.split(widened(weight), groups), strict=True)
        parts = [np.tensordot(a, b, [(1, 4, 5), (1, 2, 3)]) for a, b in pairs]
        return self.rounded_like(x, np.moveaxis(np.concat(parts, -1), -1, 1))

    def max_pool2d(self, x, size, stride, padding):
        windows = _windows(widened(x), (size, size), stride, padding, fill=-np.inf)
        return self.rounded_like(x, windows.max((4, 5)))

    def einsum(self, subscripts, x, y):
        return self.rounded_like(x, np.einsum(subscripts, widened(x), widened(y), optimize=True))

    def scaled_dot_product_attention(self, q, k, v, is_causal, scale):
        scores = self.matmul(q, k.mT) * scale
        seen = np.tri(*scores.shape[-2:], dtype=bool) | (not is_causal)
        return self.matmul(self.softmax(np.where(seen, scores, -np.inf), -1), v)

    def argsort(self, x, axis):
        return np.argsort(widened(x).real, axis, stable=True)

    def sort(self, x, axis):
        return np.take_along_axis(x, self.argsort(x, axis), axis)


class ComplexStep(WideReference):
    """`f(x + i * STEP * d)` has the imaginary part `STEP` times the derivative along `d`.

    Each choice is made on the real parts, and a tie is shared equally, as docs/gradients.md says.
    """

    def new(self, x):
        """A product of two steps would otherwise stand where a zero belongs, and break a tie."""
        x = np.array(x, order="C")
        if x.dtype.kind == "c":
            x.real[np.abs(x.real) < STEP] = 0
        return x

    def names(self):
        def cleanly(x, scale):
            smear(x, scale)
            x[...] = self.new(x)

        return super().names() | {"smear": cleanly}

    def astype(self, x, dtype):
        if is_float(np.empty(0, dtype)):
            return x.astype(complex)
        return super().astype(x.real, dtype)

    def abs(self, x):
        return x * np.sign(x.real) if x.dtype.kind == "c" else np.abs(x)

    def maximum(self, x, y):
        return self.max(np.stack(np.broadcast_arrays(x, y)), 0)

    def max(self, x, axis, keepdims=False, extreme=np.max):
        peak = extreme(x.real, axis, keepdims=keepdims)
        if x.dtype.kind != "c":
            return peak
        ties = x.real == extreme(x.real, axis, keepdims=True)
        return peak + 1j * np.mean(x.imag, axis, keepdims=keepdims, where=ties)

    def min(self, x, axis, keepdims=False):
        return self.max(x, axis, keepdims, np.min)

    def argmax(self, x, **how):
        return np.argmax(x.real, **how)

    def less(self, x, y):
        return x.real < y.real

    def equal(self, x, y):
        return x.real == y.real

    def greater_equal(self, x, y):
        return x.real >= y.real
