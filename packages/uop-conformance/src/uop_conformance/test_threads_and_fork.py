"""A device serves several threads at once, and after `fork` it works or says that it cannot."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from typing import Any

import numpy as np
import pytest

import uop
from uop.runtime.description import Description
from uop.runtime.device import Device
from uop_conformance.comparisons import assert_same
from uop_conformance.samples import counting

RIGHT, WRONG, REFUSED = range(3)


def test_eight_threads_compile_and_run_at_once(staged: Callable[..., Any], device: Device) -> None:
    barrier, shared = Barrier(8), staged(lambda x, n: (x * n).sum(axis=0))

    def work(n: int) -> None:
        with uop.options(device=device.name, cache_dir=""):
            array = counting(3 + n % 4, 5, dtype=np.int32)
            barrier.wait(60)
            for _ in range(3):
                assert_same(shared(uop.asarray(array), n), (array * n).sum(axis=0))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8), timeout=120))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_runs_parallel_kernels_or_is_refused(
    device: Device, description: Description
) -> None:
    """Only a GPU may refuse: its driver does not survive."""

    def twice(x: uop.Tensor) -> uop.Tensor:
        return (x * 2).sum(axis=1)

    x, compiled = uop.asarray(np.ones((512, 2048), np.float32)), uop.jit(twice)
    assert compiled(x).tolist() == [4096] * 512
    if (child := os.fork()) == 0:
        status = WRONG
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(100)
            results = compiled(x), twice(x), (x + 1).sum(axis=1)
            status = RIGHT if all(y.tolist() == [4096] * 512 for y in results) else WRONG
        except uop.DeviceError as error:
            status = REFUSED if "fork" in str(error) else WRONG
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    is_gpu = description.grid is not None or device.allocate(1).host_array() is None
    assert status == RIGHT or (status == REFUSED and is_gpu)
    assert compiled(x).tolist() == [4096] * 512
