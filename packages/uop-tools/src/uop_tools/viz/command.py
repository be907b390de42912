"""`uop viz`: run a script as Python would, and write its page however it ends."""

from __future__ import annotations

import argparse
import os
import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from uop.runtime.profile_reports import counted
from uop_tools.commands import INTERRUPTED, CommandError, parser_for
from uop_tools.files import check_target, opened_target
from uop_tools.viz.page import render_page
from uop_tools.viz.recorder import Recorder


def main(arguments: list[str]) -> int:
    parser = parser_for("viz")
    parser.add_argument("-o", "--output", type=Path, help="the page (default: SCRIPT.html, here)")
    parser.add_argument("script", type=Path)
    rest = parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")
    rest.required = False
    chosen = parser.parse_args(arguments)
    if not chosen.script.is_file():
        raise CommandError(f"there is no script {str(chosen.script)!r}")
    # The script may change the working folder, or fork.
    page, process = (chosen.output or Path(f"{chosen.script.stem}.html")).absolute(), os.getpid()
    check_target(page, sources=[chosen.script])

    recorder = Recorder()
    with recorder.listening():
        status = _run_script(chosen.script, chosen.arguments)
    if os.getpid() == process:
        with opened_target(page) as file:
            file.write(render_page(recorder, chosen.script.name, status).encode())
        kernels = counted(sum(unit.is_kernel for unit in recorder.units), "kernel")
        print(f"uop viz: wrote {page}, with {kernels}", file=sys.stderr)
    return status


def _run_script(script: Path, arguments: Sequence[str]) -> int:
    path = str(script.absolute())
    argv, search_path = sys.argv, sys.path[:]
    sys.argv = [path, *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as ending:
        if ending.code is None or isinstance(ending.code, int):
            return int(ending.code or 0)
        print(ending.code, file=sys.stderr)
        return 1
    except BaseException as error:  # noqa: BLE001 - the script may fail in any way
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_code.co_filename != path:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    finally:
        sys.argv, sys.path[:] = argv, search_path
    return 0
