"""The kernels that measure a device do the work that they are credited with."""

import re

import numpy as np
import pytest

import uop
from uop_tools import limits


def test_a_limit_is_the_work_over_the_best_time(monkeypatch):
    times = iter([0.001, 0.03, *[0.5, 0.4, 0.25, 0.3, 0.6], *[0.2, 0.1, 0.3, 0.4, 0.5]])
    monkeypatch.setattr(limits, "_seconds", lambda work: next(times))
    monkeypatch.setattr(limits, "CHAINS", (6,))
    monkeypatch.setattr(limits, "STREAM_BYTES", range(1000, 4000))
    measured = limits.measure_limits("cpu")
    assert measured == pytest.approx((2 * 6 * limits.LANES * 64 / 0.25, 4000 / 0.1))


def test_an_interpreter_is_refused():
    with pytest.raises(uop.DeviceError, match="interp compiles no loops"):
        limits.measure_limits("interp")


def test_the_least_time_is_set_by_the_nearer_roof():
    roofs = limits.Limits(flops=100, bandwidth=10)
    assert (roofs.least_time(500, 20), roofs.least_time(500, 80)) == (5, 8)


@pytest.mark.parametrize("chains", limits.CHAINS)
def test_each_step_is_one_vector_multiply_add_for_each_chain_and_touches_no_memory(chains):
    starts = np.linspace(0, 1, 4096, dtype=np.float32)
    with uop.profile() as records, uop.options(device="cpu"):
        ends = limits.multiply_adds(uop.asarray(starts), 0.5, 3, chains).numpy()
    first = starts[:, None] + np.arange(chains)
    np.testing.assert_allclose(ends, (1 + (first - 1) / 2**3).sum(axis=1), rtol=1e-6)
    blocks = re.split(r"(?m)^\w+:$", records.launches[-1].source)
    loop = max(blocks, key=lambda block: block.count("call <"))
    assert len(re.findall(r"call <\d+ x float> @llvm\.fma", loop)) == chains
    assert not re.search(r"\b(load|store)\b", loop)
