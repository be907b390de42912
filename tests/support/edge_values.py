"""The numbers on which a backend's ops are most likely to be wrong."""

import math

import numpy as np


def edges(dtype):
    if dtype.is_bool:
        return np.array([False, True])
    if dtype.is_integer:
        near = [0, 1, 2, 3, 7, 55, 110, dtype.bits - 1, dtype.bits, dtype.max - 1, dtype.max]
        # A conversion through float64, or of halved values, would round these twice.
        near += [dtype.max // 2 + 1, 2**24 + 1, 2**53 + 2**29 + 1, 2**63 + 2**39 + 1]
        values = {dtype.convert(x) for x in (*near, *[-x for x in near], dtype.min)}
        return np.array(sorted(values), dtype.numpy)
    info = np.finfo(dtype.numpy)
    sizes = [0, 0.5, 0.75, 1, 1.5, 2.5, 127.5, 128, 255.5, 256, 32768, 65519, 65520, 65536, 6e-8]
    sizes += [2**31 - 128, 2**31 - 0.5, 2**31, 2**32, 2**63 - 2**39, 2**63, 2**64, 1 + 2**-11]
    sizes += [info.smallest_subnormal, info.max, math.inf]
    with np.errstate(over="ignore"):
        return np.array([*map(float, sizes), *[-float(x) for x in sizes], math.nan], dtype.numpy)


def pairs(dtype):
    a, b = (x.ravel() for x in np.meshgrid(edges(dtype), edges(dtype)))
    size = -(-a.size // 48) * 48
    return np.resize(a, size), np.resize(b, size)
