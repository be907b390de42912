"""Checks that every rank runs: python checks.py FOLDER NAME...

Starting ranks is slow, so one job runs many. The first rank prints the name of each that passes.
"""

import contextlib
import errno
import io
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import data_parallel
import heat
import numpy as np
import pytest
from mpi4py import MPI

import uop
from support import split_examples
from uop import nn
from uop.ir import Ops
from uop.plugins.registry import get_device
from uop.runtime.meshes.transport import Message
from uop_conformance.random_placements import check_sharded
from uop_llvm import host
from uop_llvm.pool import the_pool
from uop_llvm.queue import CpuQueue
from uop_mpi import transport
from uop_mpi.plugin import uop_transports
from uop_tensor.files import safetensors, split

FOLDER = Path(sys.argv[1])
RANK, SIZE, DEVICES = uop.world().rank, uop.world().size, uop.world().devices()
TABLE = np.arange(35, dtype=np.float32).reshape(7, 5)
everyones = MPI.COMM_WORLD.allgather


def sharded(array, axis=0):
    return uop.asarray(array).shard(DEVICES, axis=axis).realize()


def each_rank_holds_its_own_shard():
    assert (MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size) == (RANK, SIZE)
    ((member, part),) = sharded(TABLE).shards().items()
    assert member == RANK
    np.testing.assert_array_equal(part.numpy(), np.array_split(TABLE, SIZE)[RANK])
    np.testing.assert_array_equal(sharded(TABLE[:1]).sum(axis=0).numpy(), TABLE[0])
    with pytest.raises(uop.DeviceError, match=f"{SIZE} ranks holds one shard, but 4 devices"):
        uop.asarray(TABLE).shard([f"cpu:{n}" for n in range(4)], axis=0)


def ranks_divide_the_cores():
    assert the_pool().cores == max(1, host.usable_cores() // SIZE)


def ranks_share_the_disk_cache():
    for turn in range(SIZE):
        if turn == RANK:
            with uop.profile() as profile:
                uop.cos(uop.asarray(TABLE) * 37).realize()
            assert len(profile.compiles) == (RANK == 0)
        MPI.COMM_WORLD.Barrier()


def reductions_keep_nans_halves_and_wrapping():
    with_nan = np.where(TABLE == 32, np.nan, TABLE)
    np.testing.assert_array_equal(sharded(with_nan).max(axis=0).numpy(), with_nan.max(axis=0))
    for array in (TABLE.astype(np.float16), (TABLE * 2**25).astype(np.int32), TABLE.astype("i1")):
        total = uop.sum(sharded(array), axis=0, dtype=array.dtype)
        np.testing.assert_array_equal(total.numpy(), array.sum(axis=0, dtype=array.dtype))


def collectives_are_mpis_own_on_any_device():
    """OpenCL's memory is not the host's."""
    for kind in ("cpu", "opencl"):
        device, way = get_device(kind), get_device("+".join([kind] * SIZE)).transport

        def holding(array, device=device):
            memory = device.allocate(array.nbytes)
            device.queue.write(memory, array.view(np.uint8))
            return memory

        def held(memory, device=device):
            device.queue.read(data := np.empty(memory.nbytes, np.uint8), memory)
            return data.view(np.float32)

        ramps = [np.arange(n, dtype=np.float32) for n in (3, transport.PACKED_BELOW, 5)]
        bucket, factor = [holding(ramp * (RANK + 1)) for ramp in ramps], SIZE * (SIZE + 1) // 2
        counts, part = [5, *[0] * (SIZE - 1)], device.allocate(0 if RANK else 20)
        source = {RANK: holding(ramps[2] * (RANK + 1))}
        add = (uop.ir.Ops.ADD, uop.float32)
        started = [
            way.all_reduce(*add, {RANK: bucket}),
            way.reduce_scatter(*add, counts, source, {RANK: part}),
        ]
        for event in started:
            event.wait()
        for ramp, memory in zip(ramps, bucket, strict=True):
            np.testing.assert_array_equal(held(memory), ramp * factor)
        if RANK == 0:
            np.testing.assert_array_equal(held(part), ramps[2] * factor)


def no_call_of_mpis_is_given_more_than_its_counts_hold():
    way, limit = get_device("+".join(DEVICES)).transport, 24
    communicator = way._communicator

    class Narrow:
        def __getattr__(self, name):
            def call(*arguments):
                buffers = [x[0] for x in arguments if isinstance(x, list)]
                assert all(x.nbytes <= limit for x in buffers if isinstance(x, np.ndarray)), name
                return getattr(communicator, name)(*arguments)

            return call

    def on_device(array):
        return {RANK: get_device("cpu").adopt(array.view(np.uint8))}

    add, factor = (Ops.ADD, uop.float32), SIZE * (SIZE + 1) // 2
    counts, ramp = [15, 0, 7][:SIZE], np.arange(22, dtype=np.float32)
    start, terms = sum(counts[:RANK]), ramp[: sum(counts)] * (RANK + 1)
    total, part, whole = terms.copy(), np.zeros(counts[RANK], "f4"), np.zeros((SIZE, 64), "f4")
    sizes, own, received = [4 * n for n in counts], terms[: counts[RANK]], np.zeros_like(terms)
    halo = Message(0, 1, on_device(terms)[RANK], on_device(received)[RANK])
    with (
        mock.patch.object(transport, "MOST_BYTES", limit),
        mock.patch.object(way, "_communicator", Narrow()),
    ):
        way.all_reduce(*add, {RANK: [on_device(total)[RANK]]}).wait()
        way.reduce_scatter(*add, counts, on_device(terms), on_device(part)).wait()
        way.all_gather(sizes, 256, on_device(own), on_device(whole.reshape(-1))).wait()
        way.exchange([halo]).wait()
    np.testing.assert_array_equal(total, ramp[: len(total)] * factor)
    np.testing.assert_array_equal(part, ramp[start : start + len(part)] * factor)
    for member, count in enumerate(counts):
        np.testing.assert_array_equal(whole[member, :count], ramp[:count] * (member + 1))
    np.testing.assert_array_equal(received, ramp[: len(received)] * (RANK == 1))


def a_disagreement_raises_on_every_rank_and_loses_nothing():
    x, line = sharded(TABLE), r"at \S+checks.py:\d+: "
    longer = np.ones((8 if RANK == 1 else 7, 5), np.float32)
    with pytest.raises(uop.RankError, match=rf"(?s)\n  ranks? 0.*7, 5.*\n  rank 1, {line}.*8, 5"):
        sharded(longer).sum(axis=0).numpy()
    rows, whole = x.sum(axis=0), x.sum()
    with pytest.raises(uop.RankError, match=rf"\n  rank 1, {line}"):
        (whole if RANK == 1 else rows).numpy()
    np.testing.assert_array_equal(rows.numpy(), TABLE.sum(axis=0))
    assert whole.item() == TABLE.sum()


def only_the_ranks_own_thread_reaches_the_others():
    x, errors = sharded(TABLE), []
    x.numpy()

    def read():
        with pytest.raises(uop.RankError) as caught:
            x.numpy()
        errors.append(str(caught.value))

    thread = threading.Thread(target=read)
    thread.start()
    thread.join()
    assert "in one thread" in errors[0]
    if (child := os.fork()) == 0:
        read()
        os._exit("forked from rank" not in errors[1])
    assert os.waitpid(child, 0)[1] == 0
    program = "import uop; print(uop.world().size)"
    assert subprocess.check_output([sys.executable, "-c", program]) == b"1\n"


def unseeded_draws_are_the_same_on_every_rank():
    assert len(set(everyones(uop.random.uniform().item()))) == 1


def a_sharded_draw_is_the_plain_one():
    uop.random.seed(3)
    plain = [uop.random.normal((7, 5)).numpy() for _ in range(2)]
    uop.random.seed(3)
    for axis, expected in enumerate(plain):
        found = uop.random.normal((7, 5)).shard(DEVICES, axis=axis)
        np.testing.assert_array_equal(found.numpy(), expected)


def gradients_are_reduced_in_buckets_while_the_backward_pass_runs():
    layers, width = 6, 384  # Two layers fill a bucket.
    model = nn.Sequential(*[x for _ in range(layers) for x in (nn.Linear(width, width), nn.Tanh())])
    model.shard(DEVICES)
    x, events = sharded(np.ones((96, width), np.float32)), []

    def noting(owner, name):
        real = getattr(owner, name)

        def call(self, *arguments):
            events.append(name)
            return real(self, *arguments)

        return mock.patch.object(owner, name, call)

    uop.realize(*model.parameters())
    with (
        noting(transport.MpiTransport, "all_reduce"),
        noting(transport._Collective, "wait"),
        noting(CpuQueue, "submit"),
    ):
        model(x).sum().backward()
        uop.realize(*(parameter.grad for parameter in model.parameters()))
    assert 3 <= events.count("all_reduce") <= 4, events  # For twelve gradients.
    assert re.search("all_reduce (submit )+all_reduce", " ".join(events)), events
    assert "all_reduce" not in events[events.index("wait") :], events


def a_collective_between_machines_goes_on_while_the_rank_is_busy():
    """The rank makes no call of MPI's between the start and the result."""
    way, total = get_device("+".join(DEVICES)).transport, np.ones(1 << 20, np.float32)
    memory = get_device("cpu").adopt(total.view(np.uint8))
    started = way.all_reduce(uop.ir.Ops.ADD, uop.float32, {RANK: [memory]})
    deadline = time.monotonic() + 30
    while (total != SIZE).any():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    started.wait()


def peak_bytes():
    return int(re.findall(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())[0]) << 10


def a_rank_needs_memory_for_its_share_alone():
    """Also to save and load it. The peak never falls, so this check must come first."""
    whole, path = 288 << 20, FOLDER / "large.safetensors"

    def make_save_and_load(rows):
        x = uop.arange(rows * 768, dtype=uop.int32).reshape(rows, 768).shard(DEVICES, axis=1)
        uop.save({"x": x}, path)
        del x
        loaded = uop.load(path, devices=DEVICES, axes={"x": 0})["x"]
        assert loaded.max().item() == rows * 768 - 1

    make_save_and_load(7)
    before = peak_bytes()
    make_save_and_load(whole // (768 * 4))
    grown = peak_bytes() - before
    assert 0.9 * whole / SIZE < grown < whole / SIZE + 8 * split.BLOCK, grown


def a_checkpoint_is_the_file_that_one_device_writes():
    cube = np.arange(2 * 5 * 3, dtype=np.int16).reshape(2, 5, 3)
    state = {f"axis {axis}": (cube, axis) for axis in (0, 1, 2, None)} | {"empty": (cube[:0], 1)}
    plain, ours = FOLDER / f"plain {RANK}.safetensors", FOLDER / "sharded.safetensors"
    uop.save({name: uop.asarray(array) for name, (array, _) in state.items()}, plain)
    axes = {name: axis for name, (_, axis) in state.items() if axis is not None}
    for block in (4, 20, 1000):
        with mock.patch.object(split, "BLOCK", block):
            uop.save({name: sharded(*given) for name, given in state.items()}, ours)
            assert ours.read_bytes() == plain.read_bytes()
            for name, x in uop.load(ours, devices=DEVICES, axes=axes).items():
                np.testing.assert_array_equal(x.numpy(), state[name][0])
                assert x.size == 0 or x.placement.axis == state[name][1]


def a_full_disk_fails_a_save_on_every_rank_and_keeps_the_old_file():
    path = FOLDER / "kept.safetensors"
    uop.save({"x": sharded(TABLE)}, path)

    def write(file, arrays, metadata, blocks_of):
        for _ in blocks_of(arrays["x"]):  # Only the first rank gets any.
            raise OSError(errno.ENOSPC, "No space left on device")

    with (
        mock.patch.object(safetensors, "write", write),
        mock.patch.object(split, "BLOCK", 8),
        pytest.raises(uop.RankError if RANK else OSError, match="No space left on device"),
    ):
        uop.save({"x": sharded(-TABLE)}, path)
    np.testing.assert_array_equal(uop.load(path)["x"].numpy(), TABLE)


def random_programs_agree_with_one_device():
    for seed in range(*map(int, os.environ["SEEDS"].split())):
        check_sharded(seed, DEVICES)


def an_empty_part_may_start_where_its_source_does():
    device, rows = get_device("cpu"), np.ones(4, np.float32)
    source, counts = device.allocate(rows.nbytes), [4] + [0] * (SIZE - 1)
    device.queue.write(source, rows.view(np.uint8))
    target = source.view(0, 0) if RANK else device.allocate(rows.nbytes)
    carrier = uop_transports()["mpi"](tuple(DEVICES))
    carrier.reduce_scatter(Ops.ADD, uop.float32, counts, {RANK: source}, {RANK: target}).wait()
    assert target.host_array().view(np.float32).tolist() == [SIZE] * counts[RANK]


def heat_spreads_as_on_one_device():
    split_examples.check_heat(DEVICES)


def gpt2_decodes_as_on_one_device():
    split_examples.check_gpt2(DEVICES, FOLDER)


def training_goes_on_as_on_one_device():
    """Two ranks take the first steps, and three go on from their checkpoint."""
    last = 2 * (SIZE - 1)
    steps = split_examples.check_training(DEVICES, FOLDER, last, FOLDER / "run.safetensors")
    assert steps == [last - 1, last]


def only_the_first_rank_of_an_example_prints():
    sizes = [f"--{name}={size}" for name, size in split_examples.TRAINING.items()]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        heat.main([f"--size={split_examples.PLATE}", "--steps=9"])
        data_parallel.main([*sizes, "--steps=2"])
    if RANK:
        assert not printed.getvalue()
        return
    decay, exact, loss = map(float, re.findall(r"\d+\.\d+", printed.getvalue()))
    assert decay == pytest.approx(exact, abs=2e-5) and decay < 0.9
    assert loss == pytest.approx(uop.load(FOLDER / "expected.safetensors")["losses"][2], abs=2e-4)


for check in sys.argv[2:]:
    globals()[check]()
    if RANK == 0:
        print(f"passed: {check}", flush=True)
