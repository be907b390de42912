"""Rank 1 goes wrong in the way that the first argument names. The second is a folder for files."""

import contextlib
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import uop

FAULT, FOLDER = sys.argv[1], Path(sys.argv[2])
IS_FAULTY = uop.world().rank == 1

# MPICH leaves its shared memory behind when a job fails, so the test removes what is listed here.
mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
shared = [name for name in mapped if name.startswith("/dev/shm/")]
(FOLDER / f"{uop.world().rank}.shared").write_text("\n".join(shared))

if IS_FAULTY and FAULT == "raises at once":
    raise FileNotFoundError("no data on this machine")

import numpy as np  # noqa: E402

from uop.plugins.registry import get_device  # noqa: E402
from uop_llvm.queue import CpuQueue  # noqa: E402
from uop_tensor.files import split  # noqa: E402

x = uop.asarray(np.arange(4096, dtype=np.float32)).shard(uop.world().devices(), axis=0).realize()

if FAULT == "is killed while saving":
    uop.save({"x": x, "step": 1}, FOLDER / "run.safetensors")
    split.BLOCK = 1024
    sent = []

    def send_until_killed(device, data, send=split._on_device):
        if len(sent) == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        sent.append(data)
        return send(device, data)

    split._on_device = send_until_killed
    uop.save({"x": x, "step": 2}, FOLDER / "run.safetensors")
elif IS_FAULTY and FAULT == "raises":
    raise ZeroDivisionError("on this rank alone")
elif IS_FAULTY and FAULT == "calls os._exit":
    os._exit(0)
elif IS_FAULTY and FAULT == "exits":
    sys.exit(0)
elif IS_FAULTY and FAULT.startswith("is interrupted"):
    wait = "agreement.wait_for_ranks" if "agreeing" in FAULT else "transport.wait_for_data"
    interrupt = mock.patch(f"uop_mpi.{wait}", side_effect=KeyboardInterrupt)
    with interrupt, contextlib.suppress(KeyboardInterrupt):
        x.numpy()
    (FOLDER / "went on").touch()  # The launcher may cut off what is printed.
elif IS_FAULTY and FAULT == "has no memory to read":
    full = mock.patch.object(type(get_device("cpu")), "allocate", side_effect=MemoryError)
    with full, contextlib.suppress(MemoryError):
        x.numpy()
    x.sum().item()  # The other rank must be at the agreement, and not waiting for data.
elif FAULT == "fails in a run":
    if IS_FAULTY:
        CpuQueue.submit = mock.Mock(side_effect=MemoryError("no scratch"))
    with contextlib.suppress(MemoryError):
        x.sum().item()
x.numpy()
x.numpy()  # The other rank may have got all that it needs for the first.
print("went on")
