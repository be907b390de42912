"""Starts MPI in a process that a launcher has made a rank. In any other, it loads none of it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import TYPE_CHECKING

from uop.catalog import LAUNCHER_VARIABLES
from uop.errors import MissingPackageError, RankError

if TYPE_CHECKING:
    from uop.ranks import World
    from uop.runtime.meshes.transport import Transport
    from uop_mpi.job import Job

_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_SWITCH = "UOP_MPI"


def join() -> World | None:
    job = _the_job()
    return None if job is None else job.world


def transport_for(names: tuple[str, ...]) -> Transport | None:
    """One device, or one rank, needs no MPI."""
    job = _the_job()
    if job is None or job.world.size == 1 or len(names) == 1:
        return None
    from uop_mpi.transport import MpiTransport  # noqa: PLC0415

    return MpiTransport(job, names)


@cache
def _the_job() -> Job | None:
    """Returns once every rank has come this far."""
    is_off = os.environ.get(_SWITCH, "").strip().lower() in {"0", "false", "no", "off"}
    if is_off or not any(name in os.environ for name in LAUNCHER_VARIABLES):
        return None
    # A process that this one starts inherits its variables, not its rank.
    os.environ[_SWITCH] = "0"
    finalize = _start_mpi()
    from uop_mpi.job import Job  # noqa: PLC0415

    return Job(finalize)


def _start_mpi() -> Callable[[], None] | None:
    """What stops MPI, if that falls to uop since the program had not started it."""
    import mpi4py  # noqa: PLC0415

    from uop_mpi.home import Home  # noqa: PLC0415

    home = Home()
    is_ours = "mpi4py.MPI" not in sys.modules
    if is_ours:
        # mpi4py would also do it as a forked child exits, and so end its parent's part in the job.
        mpi4py.rc.finalize = False
    try:
        home.run(partial(import_module, "mpi4py.MPI"))  # This starts it.
        from mpi4py import MPI  # noqa: PLC0415
    except (ImportError, RuntimeError) as error:
        raise MissingPackageError(
            f"a launcher started this process, but no MPI library could be loaded: {error}\n"
            "Name the cluster's in MPI4PY_LIBMPI, or in a checkout of uop run: "
            'pip install ".[mpi]"'
        ) from None
    if MPI.Is_finalized():  # Any other call would abort the process.
        raise RankError(
            "the program has finalized MPI, which cannot start again. Import uop before that, "
            f"or set {_SWITCH}=0 for each process to work alone."
        )
    if not MPI.Is_initialized():
        home.run(MPI.Init_thread)
        is_ours = True
    finalize = partial(home.run, MPI.Finalize) if is_ours else None
    if finalize and not home.is_this_thread and MPI.Query_thread() < MPI.THREAD_SERIALIZED:
        finalize()
        raise RankError("this MPI serves one thread alone, so import uop in the main thread")
    launched = next((int(os.environ[name]) for name in _SIZES if name in os.environ), None)
    if launched not in (None, size := MPI.COMM_WORLD.size):
        if finalize:
            finalize()
        name, version = MPI.get_vendor()
        raise RankError(
            f"the launcher started {launched} ranks, but {name} {'.'.join(map(str, version))} "
            f"sees {size}: the two are of different MPIs. Use that library's own "
            "mpiexec, or name the launcher's library in MPI4PY_LIBMPI."
        )
    return finalize
