"""What tests of sharded tensors share."""

from collections import Counter

import numpy as np

import uop


def numbers(*shape, seed=0, dtype=np.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def split(array, devices, axis):
    return uop.asarray(array).shard(devices, axis).realize()


def traffic(compute):
    """What a function returns, once realized, and the bytes that moved by kind of transfer."""
    with uop.profile() as profile:
        result = compute()
        uop.realize(*(result if isinstance(result, tuple) else [result]))
    moved = Counter()
    for transfer in profile.transfers:
        moved[transfer.kind] += transfer.bytes
    return result, dict(moved)
