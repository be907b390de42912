"""Random programs with random placements, devices side by side, and the transport's protocol."""

import threading
from functools import reduce

import numpy as np
import pytest

import uop
from support.sharding import numbers, split
from uop.ir import Ops
from uop.plugins import hookimpl, registry
from uop.runtime.caches.memory_cache import MemoryCache
from uop.runtime.lookup import programs
from uop.runtime.meshes.transport import Transport
from uop.runtime.planning.planner import Planner
from uop_conformance.random_placements import check_sharded
from uop_llvm.queue import CpuQueue


@pytest.mark.parametrize("seed", range(24))
def test_a_random_program_agrees_with_one_device_on_the_interpreter(seed):
    check_sharded(seed, [f"interp:{n}" for n in range(2 + seed % 3)], statements=16)


@pytest.mark.parametrize("seed", range(100, 104))
def test_a_random_program_agrees_with_one_device_on_cpu(seed):
    with uop.options(device="cpu"):
        check_sharded(seed, [f"cpu:{n}" for n in range(2 + seed % 2)])


def test_a_plan_that_is_read_from_disk_runs_on_its_mesh(two, tmp_path, monkeypatch):
    array = numbers(5, 3)

    def updated():
        x = split(array, two, 0)
        x -= x.sum(axis=0) * 11
        return x.tolist()

    with uop.options(verify=False, cache_dir=str(tmp_path)):
        updated()
        monkeypatch.setattr(programs, "_families", MemoryCache(16))
        monkeypatch.delattr(Planner, "plan")
        assert updated() == (array - array.sum(axis=0) * 11).tolist()


def test_what_a_rank_computes_alone_does_not_change_when_it_communicates(two):
    def transfers_in_each_step(logs):
        x, rate, counts = split(numbers(6), two, 0), uop.asarray(0.5) * 2, []
        for step in range(8):
            with uop.profile() as profile:
                x = x * rate - x.max()
                if logs:
                    (uop.asarray(step) + 1).item()
                if step > 3:
                    x.sum().item()
            counts.append(len([t for t in profile.transfers if t.kind == "all-reduce"]))
        return counts

    counts = transfers_in_each_step(logs=False)
    assert counts == transfers_in_each_step(logs=True)
    assert counts[-1] < counts[4]  # The chain is still cut, and not run again from its start.


@pytest.mark.parametrize("what", ["a scalar", "a view of a replica", "other work"])
def test_what_a_rank_reads_alone_does_not_move_the_cut_of_a_chain(two, what, monkeypatch):
    monkeypatch.setattr("uop_tensor.cells.MAX_DEPTH", 12)

    def all_reduces_in_each_step(logs):
        x, replica = split(numbers(6), two, 0), uop.arange(4).shard(two).realize()
        rate, total, counts = uop.asarray(0.5), uop.zeros(()), []
        for step in range(8):
            with uop.profile() as profile:
                rate = (((rate * 0.5 + 1) * 0.5 + 1) * 0.5 + 1) * 0.5
                if logs and what != "a view of a replica":
                    (rate if what == "a scalar" else uop.asarray(step) + 1).item()
                elif logs:
                    replica[::2].tolist()
                x = x - x.max() * rate
                total = total + x.sum().to("interp")
            counts.append(len([t for t in profile.transfers if t.kind == "all-reduce"]))
        return counts

    assert all_reduces_in_each_step(logs=False) == all_reduces_in_each_step(logs=True)


def test_equal_shards_share_their_kernels():
    with uop.options(device="cpu"):
        x = split(numbers(12, 37), ["cpu:0", "cpu:1", "cpu:2"], 0)
        with uop.profile() as profile:
            (uop.tanh(x) * 1.375).sum(axis=1).realize()
    assert len(profile.compiles) == 1
    assert [launch.device for launch in profile.launches] == ["cpu", "cpu:1", "cpu:2"]


def test_devices_run_at_the_same_time_and_divide_the_threads(monkeypatch):
    array, both, threads = numbers(512, 512), threading.Barrier(2), []
    submit = CpuQueue.submit

    def meeting(queue, batch, buffers, scalars, options, times):
        both.wait(timeout=30)
        threads.append(options.threads)
        submit(queue, batch, buffers, scalars, options, times)

    with uop.options(device="cpu", threads=4):
        x = split(array, ["cpu:0", "cpu:1"], 0)
        monkeypatch.setattr(CpuQueue, "submit", meeting)
        np.testing.assert_array_equal((x * x).numpy(), array * array)
    assert threads == [2, 2]


def test_an_error_on_another_device_reaches_the_caller_and_loses_nothing(monkeypatch):
    def exhausted(*arguments):
        raise MemoryError("no room on cpu:1")

    array = numbers(512, 512)
    with uop.options(device="cpu"):
        y = split(array, ["cpu:0", "cpu:1"], 0) ** 2
        with monkeypatch.context() as patch:
            patch.setattr(registry.get_device("cpu:1").queue, "submit", exhausted)
            with pytest.raises(MemoryError, match="no room"):
                y.realize()
        np.testing.assert_array_equal(y.numpy(), array**2)


def test_a_write_that_fails_on_one_device_is_never_read_half_done(monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    with uop.options(device="cpu"):
        x = split(numbers(512, 512), ["cpu:0", "cpu:1"], 0)
        x += 1
        with monkeypatch.context() as patch:
            patch.setattr(registry.get_device("cpu:1").queue, "submit", interrupted)
            with pytest.raises(KeyboardInterrupt):
                x.realize()
        with pytest.raises(RuntimeError, match="value was lost"):
            x.numpy()


class Deferred(Transport):
    """Has sums of its own, and moves nothing before it is waited for, as a network may."""

    bucket_bytes = 100

    def __init__(self, members):
        super().__init__(dict.fromkeys(range(members), registry.get_device("interp")))
        self.log = []

    def later(self, name, work):
        self.log.append(f"start {name}")
        log = self.log

        class Pending:
            def wait(self):
                log.append(f"wait {name}")
                work()

        return Pending()

    def agree(self, summary):
        self.summary = summary

    def reduces(self, op, dtype):
        return op is Ops.ADD and not dtype.is_half

    def all_reduce(self, op, dtype, buckets):
        def work():
            for alike in zip(*buckets.values(), strict=True):
                arrays = [memory.host_array().view(dtype.numpy) for memory in alike]
                total = reduce(np.add, arrays)  # From 0, a sum would lose -0.0.
                for array in arrays:
                    array[:] = total

        return self.later([memory.nbytes for memory in buckets[0]], work)

    def reduce_scatter(self, op, dtype, counts, sources, targets):
        def work():
            total = sum(memory.host_array().view(dtype.numpy) for memory in sources.values())
            for member, part in enumerate(np.split(total, np.cumsum(counts)[:-1])):
                targets[member].host_array().view(dtype.numpy)[:] = part

        return self.later("scatter", work)

    def exchange(self, messages):
        return self.later("exchange", lambda: Transport.exchange(self, messages))


@pytest.fixture(scope="module")
def network():
    class Plugin:
        @hookimpl
        def uop_transports(self):
            return {"test": lambda names: Deferred(len(names)) if names[0] == "far" else None}

    with registry.plugged(Plugin()):
        yield ["far:0", "far:1", "far:2"]


@pytest.mark.parametrize("seed", range(200, 212))
def test_a_random_program_is_right_when_collectives_finish_late(network, seed):
    check_sharded(seed, network, statements=16)


def test_a_transports_own_reduce_scatter_is_used(network):
    array = numbers(6, 4)
    x = split(array, network, 0)
    np.testing.assert_array_equal((x.T @ x).shard(axis=1).numpy(), array.T @ array)
    assert registry.get_device(x.device).transport.log[-2:] == ["start scatter", "wait scatter"]


def test_a_transport_hears_of_a_run_that_cannot_finish(network, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    total, heard = split(numbers(6), network, 0).sum(), []
    monkeypatch.setattr(registry.get_device(total.device).transport, "abandon", heard.append)
    monkeypatch.setattr(registry.get_device("interp").queue, "submit", interrupted)
    with pytest.raises(KeyboardInterrupt) as raised:
        total.realize()
    assert heard == [raised.value]


def test_gradients_are_summed_in_buckets_while_the_backward_pass_goes_on(network, monkeypatch):
    weights = [split(numbers(4, 4, seed=seed), network, None) for seed in range(4)]
    x = split(numbers(6, 4), network, 0)

    def loss(weights):
        y = x
        for weight in weights:
            y = uop.tanh(y @ weight)
        return y.sum()

    transport, queue = registry.get_device(x.device).transport, registry.get_device("interp").queue
    submit, log = queue.submit, transport.log
    monkeypatch.setattr(queue, "submit", lambda *a: log.append("run") or submit(*a))
    log.clear()
    uop.realize(*uop.grad(loss)(weights))
    events = [event for event, after in zip(log, [*log[1:], None], strict=True) if event != after]
    first, second = [4, 64, 64], [64, 64]  # The loss, and the layers from the last.
    starts = ["run", f"start {first}", "run", f"start {second}"]
    assert events[:6] == [*starts, f"wait {first}", f"wait {second}"]
    assert "float32 (6, 4) split on axis 0" in transport.summary


def test_a_computed_sharded_value_can_fill_or_index_a_tensor_on_one_device(two):
    plain = uop.ones(4) + 1
    plain[:] = split(numbers(4), two, 0).realize()
    assert plain.tolist() == numbers(4).tolist()
    indices = split(np.array([3, 0]), two, 0)
    assert plain[indices].device == indices.device
    assert plain[indices].tolist() == numbers(4)[[3, 0]].tolist()
