"""Runs cases in another process, so that a crash or a hang is one more outcome."""

import faulthandler
import gc
import multiprocessing
import signal
import tempfile

from fuzzing.plants import plant

CPU_SECONDS = 90
"""Of one case. PoCL can take a third of that to compile the gradient of a long kernel.

The clock on the wall gets ten times as long, for a case that waits forever.
"""


class Worker:
    """It starts again after each death, with the same planted fault and guard pages, if any."""

    def __init__(self, planted=None, guard_pages=None, seconds=CPU_SECONDS):
        self._settings = planted, guard_pages, seconds
        self._seconds, self._process = seconds, None

    def __enter__(self):
        self._last_words = tempfile.NamedTemporaryFile("r")
        return self

    def __exit__(self, *_):
        self._stop()
        self._last_words.close()

    def run(self, case):
        from fuzzing.cases import Outcome

        if self._process is None:
            self._start()
        self._connection.send(case)
        try:
            if self._connection.poll(10 * self._seconds):
                return self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
        code = self._stop()
        hung = code in (-signal.SIGPROF, -signal.SIGKILL)
        return Outcome("hang" if hung else "crash", f"status {code}\n{self._last_words.read(1500)}")

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        arguments = (theirs, self._last_words.name, *self._settings)
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        theirs.close()
        self._last_words.seek(0)
        self._connection.recv()  # A worker that cannot start is an error, and no finding.

    def _stop(self):
        process, self._process = self._process, None
        if process is None:
            return None
        process.kill()
        process.join()
        self._connection.close()
        return process.exitcode


def _serve(connection, last_words, planted, guard_pages, seconds):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if planted:
        plant(planted)
    import fuzzing.cases  # noqa: F401 - after the plant, and before the clock starts

    if guard_pages:
        from support.guard_pages import install

        install(guard_pages)
    gc.freeze()
    with open(last_words, "w") as file:
        faulthandler.enable(file, all_threads=False)
        faulthandler.register(signal.SIGPROF, file, all_threads=False, chain=True)
        connection.send("ready")
        while True:
            case = connection.recv()
            signal.setitimer(signal.ITIMER_PROF, seconds)
            outcome = case.outcome()
            signal.setitimer(signal.ITIMER_PROF, 0)
            connection.send(outcome)
