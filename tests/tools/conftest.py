"""Runs the `uop` command, in this process or in one of its own."""

import os
import subprocess
import sys
from typing import NamedTuple

import pytest

from uop_tools.commands import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys):
    """An exception that escapes, which a user would see as a traceback, fails the test."""

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as ending:
            status = ending.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def process():
    def run(*arguments, cwd=None, **variables):
        environment = os.environ | {"UOP_VERIFY": "0"} | variables
        words = [sys.executable, "-m", "uop_tools", *map(str, arguments)]
        done = subprocess.run(
            words, cwd=cwd, env=environment, capture_output=True, text=True, check=False
        )
        return Outcome(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "modèles à voir"
    path.mkdir()
    return path
