"""The thread that starts MPI, which the standard says must also be the one to finalize it.

Exit handlers run in the main thread. Any other may have ended by then, so a daemon stands in.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from queue import SimpleQueue


class Home:
    def __init__(self) -> None:
        self.is_this_thread = threading.current_thread() is threading.main_thread()
        self._calls: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._errors: SimpleQueue[BaseException | None] = SimpleQueue()
        if not self.is_this_thread:
            threading.Thread(target=self._serve, name="uop: MPI's main", daemon=True).start()

    def run(self, call: Callable[[], object]) -> None:
        if self.is_this_thread:
            call()
            return
        self._calls.put(call)
        if (error := self._errors.get()) is not None:
            raise error

    def _serve(self) -> None:
        while True:
            call = self._calls.get()
            try:
                call()
            except BaseException as error:  # noqa: BLE001 - `run` raises it
                self._errors.put(error)
            else:
                self._errors.put(None)
