"""The `uop` command. It only finds a subcommand among the plugins', and reports its failure.

Bad input ends in one message and the status 1, and a wrong command line in the status 2.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from uop.errors import UopError
from uop.plugins import registry

FAILED, MISUSED, INTERRUPTED = 1, 2, 130
_SUMMARIES = {
    "bench": "time each kernel of an ONNX model against the machine's limits",
    "cache": "show the size of the disk cache, or clear it",
    "info": "list the devices, the plugins and the passes",
    "run": "run an ONNX model on .npy or .npz files, and describe or save its outputs",
    "viz": "run a script, and write a page of what the compiler did",
}


class CommandError(UopError):
    """Input that a command cannot use."""


def parser_for(command: str) -> argparse.ArgumentParser:
    summary = _SUMMARIES[command]
    description = f"{summary[0].upper()}{summary[1:]}."
    return argparse.ArgumentParser(f"uop {command}", description=description, allow_abbrev=False)


def printable(text: str) -> str:
    """Names in a model may hold control characters, on which a terminal would act."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def main(arguments: Sequence[str] | None = None) -> int:
    name, *rest = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        status = _dispatch(name, rest)
        sys.stdout.flush()
    except BrokenPipeError:
        # As after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except (UopError, OSError, MemoryError) as error:
        message = "\n".join([str(error) or "out of memory", *getattr(error, "__notes__", ())])
        print(*map(printable, f"uop {name}: {message}".split("\n")), sep="\n", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    return status


def _dispatch(name: str, arguments: list[str]) -> int:
    if name == "--version":
        print(f"uop {version('uop-core')}")
        return 0
    commands = registry.commands()
    if name in commands:
        return commands[name](arguments)
    rows = [f"  {command:<8} {_SUMMARIES.get(command, '')}".rstrip() for command in commands]
    usage = "\n".join(["usage: uop COMMAND [--help] ...", "       uop --version", "", *rows])
    if name in ("-h", "--help"):
        print(usage)
        return 0
    print(f"uop has no command {name!r}\n{usage}", file=sys.stderr)
    return MISUSED
