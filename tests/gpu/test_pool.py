"""The pool of a GPU's memory, with blocks that stand for nothing."""

import pytest

from support.interrupts import interrupt
from uop_codegen.gpu.host.pool import Pool


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_point_prints_no_error_and_leases_no_block_twice():
    def churn():
        for _ in range(2):
            [pool.take(100) for _ in range(2)]

    def fresh():
        return Pool("mock", lambda nbytes: object(), lambda: None, 1 << 20)

    pool = fresh()
    for point in range(interrupt(churn, -1).points):
        pool = fresh()
        assert interrupt(churn, point).error
        leases = [pool.take(100) for _ in range(4)]
        assert len({id(lease.block) for lease in leases}) == len(leases)
