"""A process ends cleanly, whatever its devices and its daemon threads are doing."""

from support.processes import run_script

PRELUDE = """
import atexit, ctypes, queue, sys, threading, time

# Another library may be slow to unload. A daemon thread then runs on after ours have gone.
libc = ctypes.CDLL(None)
if sys.platform == "linux":
    libc["__cxa_atexit"](libc.usleep, 200_000, None)

import numpy as np
import uop

started = threading.Event()

def leave_running(work):
    threading.Thread(target=work, daemon=True).start()
    started.wait()
    time.sleep(0.02)
    print("leaving")

@uop.kernel
def spin(x, trips):
    for i in uop.parallel(x.shape[0]):
        for _ in range(trips[0]):
            x[i] = (x[i] * x[i] + 1) % 1_000_003
"""


def ends_cleanly(tmp_path, text, **environment):
    ended = run_script(tmp_path, PRELUDE, text, UOP_THREADS="2", **environment)
    assert (ended.returncode, ended.stderr, ended.stdout) == (0, "", "leaving\n")


def test_a_daemon_thread_in_an_endless_kernel_on_cpu_is_not_waited_for(tmp_path):
    text = """
        def work():
            x = np.ones(100_000, np.int64)
            spin(x, np.array([1]))
            started.set()
            spin(x, np.array([1 << 50]))
        leave_running(work)
    """
    ends_cleanly(tmp_path, text)


def test_a_daemon_thread_may_be_inside_llvm(tmp_path):
    text = r"""
        from uop_llvm import jit, target
        body = "store volatile i64 7, ptr %p\n" * 30 + "ret void"
        source = "".join(f"define void @f{n}(ptr %p) {{\n{body}\n}}\n" for n in range(300))
        machine = type(jit._machine(target.host_target(), True))
        emit = machine.emit_object
        machine.emit_object = lambda *given: started.set() or emit(*given)
        def work():
            while True:
                jit.emit_object(source, target.host_target())
        leave_running(work)
    """
    ends_cleanly(tmp_path, text)


def test_a_handler_of_exit_can_still_have_a_daemon_thread_compile(tmp_path):
    """It was registered before the backend's, and so runs after it."""
    text = """
        asked, answers = threading.Event(), queue.SimpleQueue()
        @atexit.register
        def ask():
            asked.set()
            assert answers.get() == [2]
        def work():
            x = uop.asarray([1])
            started.set()
            asked.wait()
            answers.put((x * 2).tolist())
        leave_running(work)
    """
    ends_cleanly(tmp_path, text)
