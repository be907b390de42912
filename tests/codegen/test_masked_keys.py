"""Attention ends its loops where a mask hides all later keys, and its answer stays the same."""

import numpy as np
import pytest

import uop
import uop.nn.functional as F
from uop_codegen.schedule.masked_keys import EndAtMask

pytestmark = pytest.mark.usefixtures("exact_sizes")


@pytest.fixture
def ended(monkeypatch, tmp_path):
    """The steps that were taken."""
    taken, apply = [], EndAtMask.apply
    monkeypatch.setattr(EndAtMask, "apply", lambda *args: taken.append(args[0]) or apply(*args))
    with uop.options(cache_dir=tmp_path):
        yield taken


def drawn(rows, keys, size=24):
    rng = np.random.default_rng(rows)
    return [rng.standard_normal((2, n, size), dtype=np.float32) for n in (rows, keys, keys)]


def plain(q, k, v, mask):
    with np.errstate(invalid="ignore"):
        scores = np.where(mask, q.astype(float) @ k.mT / q.shape[-1] ** 0.5, -np.inf)
        powers = np.exp(scores - scores.max(-1, keepdims=True))
        return (powers[..., None] * v[:, None]).sum(2) / powers.sum(-1, keepdims=True)


def written_out(q, k, v, mask):
    return F.softmax(uop.where(~mask, -np.inf, q @ k.mT / q.shape[-1] ** 0.5), -1) @ v


@pytest.mark.parametrize(("rows", "keys"), [(320, 320), (203, 331), (150, 129)])
def test_causal_attention_is_the_plain_formula_whatever_the_values_hold(ended, rows, keys):
    q, k, v = drawn(rows, keys)
    for special in (1.0, np.inf, np.nan):
        v[1, -1, 3] = special
        found = F.scaled_dot_product_attention(*map(uop.asarray, (q, k, v)), is_causal=True)
        expected = plain(q, k, v, np.tri(rows, keys, dtype=bool))
        np.testing.assert_allclose(found.numpy(), expected, atol=1e-5)
    assert ended


@pytest.mark.parametrize("attend", [written_out, F.scaled_dot_product_attention])
def test_a_mask_that_is_data_ends_each_tile_at_its_own_key(ended, attend):
    q, k, v = drawn(100, 300)
    ends = np.random.default_rng(1).integers(0, 3 * np.arange(1, 101), (2, 100))
    ends[0, 32:64], ends[1, 5] = 0, 300
    mask = np.arange(300) < ends[..., None]
    expected = plain(q, k, v, mask)
    if attend is not written_out:
        expected[ends == 0] = 0
    found = attend(*map(uop.asarray, (q, k, v, mask)))
    np.testing.assert_allclose(found.numpy(), expected, atol=1e-5)
    assert ended


def test_a_mask_that_only_lowers_scores_ends_nothing(ended):
    q, k, v = drawn(64, 200)
    mask = np.tri(64, 200, dtype=bool)
    scores = uop.where(uop.asarray(mask), uop.asarray(q) @ uop.asarray(k).mT, -3.0)
    powers = np.exp(np.where(mask, q.astype(float) @ k.mT, -3))
    expected = powers / powers.sum(-1, keepdims=True) @ v
    found = F.softmax(scores, -1) @ uop.asarray(v)
    np.testing.assert_allclose(found.numpy(), expected, atol=1e-4)
    assert not ended


def test_a_shift_that_differs_between_keys_ends_nothing(ended):
    def attend(xp, q, k, v, mask, is_unshifted):
        scores = xp.where(mask, q @ k.mT, -np.inf)
        powers = xp.exp(scores - xp.where(is_unshifted, 0, scores.max(axis=-1, keepdims=True)))
        return powers @ v / (1 + powers.sum(axis=-1, keepdims=True))

    # The first 40 rows see nothing, and only their last keys weigh NaN.
    arrays = (*drawn(128, 200), np.tri(128, 200, -40, dtype=bool), np.arange(200) < 150)
    with np.errstate(invalid="ignore"):
        expected = attend(np, *arrays)
    assert np.isnan(expected[:, :40]).all()
    np.testing.assert_allclose(attend(uop, *map(uop.asarray, arrays)).numpy(), expected, atol=1e-4)
    assert not ended
