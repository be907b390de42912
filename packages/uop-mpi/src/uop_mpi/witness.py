"""Names a rank that dies without a word, as by SIGKILL, a crash or `os._exit`.

MPICH's launcher gives only a process id, and after `os._exit(0)` it reports success. So each rank
has a shell beside it that waits on a pipe, and speaks if the pipe closes with nothing in it.
"""

from __future__ import annotations

import contextlib
import os
import subprocess

# The pause lets the launcher forward the message before it ends every process of the job.
_SCRIPT = 'read -r _ && exit; echo "$0" >&2; sleep 0.2; printf %s "$1"'
_ABORT = "cmd=abort exitcode=1\n"
"""How a process asks MPICH's launcher to end the job as a failure, in the PMI protocol."""


class Witness:
    def __init__(self, rank: str) -> None:
        message = f"uop: {rank} was killed, crashed or called os._exit. Ending the job."
        # The launcher takes the rank for alive until this connection closes, so it waits for us.
        launcher = os.environ.get("PMI_FD") if "MPI_LOCALRANKID" in os.environ else None
        reading, writing = os.pipe()
        self._pipe: int | None = writing
        try:
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _SCRIPT, message, _ABORT if launcher else ""],
                stdin=reading,
                stdout=int(launcher) if launcher else subprocess.DEVNULL,
                env={"PATH": os.defpath},
            )
        finally:
            os.close(reading)
        os.register_at_fork(after_in_child=self._let_go)

    def dismiss(self) -> None:
        if self._pipe is not None:
            with contextlib.suppress(BrokenPipeError):  # Ctrl-C ends the shell as well.
                os.write(self._pipe, b"\n")
            self._let_go()
            self._shell.wait()

    def _let_go(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None
