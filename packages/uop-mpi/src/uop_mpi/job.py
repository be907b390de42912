"""This rank's part in a job. uop has a communicator of its own, so a program may use MPI too."""

from __future__ import annotations

import os
import secrets
import threading
from collections.abc import Callable

from mpi4py import MPI

from uop.errors import RankError
from uop.ranks import World
from uop_mpi.agreement import Agreement
from uop_mpi.cores import own_cores, share_among
from uop_mpi.ending import Ending
from uop_mpi.progress import Progress


class Job:
    def __init__(self, finalize: Callable[[], None] | None) -> None:
        self.communicator = communicator = MPI.COMM_WORLD.Dup()
        self.progress = Progress(communicator)
        self._agreement = Agreement(communicator.Dup())
        self._process = os.getpid()
        self._thread: threading.Thread | None = None
        self.ending = Ending(self._leave, finalize)

        machine = communicator.Split_type(MPI.COMM_TYPE_SHARED)
        neighbours = machine.allgather(own_cores())
        machine.Free()
        # Within a machine, a transfer is work for the same cores as the kernels, and gains nothing.
        if len(neighbours) < communicator.size and MPI.Query_thread() == MPI.THREAD_MULTIPLE:
            self.progress.start()
        self.world = World(
            communicator.rank,
            communicator.size,
            seed=communicator.bcast(secrets.randbits(64)),
            share_of_cores=share_among(own_cores(), neighbours),
        )

    def agree(self, what: str) -> None:
        if os.getpid() != self._process:
            raise RankError(
                f"a process forked from rank {self.world.rank} is no rank, and cannot reach the "
                "other shards. Read the tensor with .numpy() before the fork."
            )
        if MPI.Is_finalized():
            raise RankError("MPI has been finalized, so the other shards cannot be reached")
        if self._thread is not threading.current_thread():
            self._change_thread()
        try:
            self._agreement.require(what)
        except RankError:
            raise
        except BaseException as error:  # The others take this rank for agreed, and wait for data.
            self.ending.fail(error)
            raise

    def _change_thread(self) -> None:
        """Two threads would start their collectives in another order on each rank."""
        current = threading.current_thread()
        if self._thread is not None and self._thread.is_alive():
            raise RankError(
                f"the thread {current.name!r} needs the other ranks, but {self._thread.name!r} "
                "talks to them. Compute and read sharded tensors in one thread."
            )
        if MPI.Query_thread() < MPI.THREAD_SERIALIZED and not MPI.Is_thread_main():
            raise RankError(
                f"the thread {current.name!r} needs the other ranks, but MPI was started for one "
                "thread alone. Use that thread, or start MPI with MPI.THREAD_SERIALIZED or above."
            )
        self._thread = current

    def _leave(self) -> None:
        self.progress.stop()
        self._agreement.end()
