"""Runs the conformance kit as a user does, outside the checkout, and reads its report."""

import re
import subprocess
import sys
from typing import NamedTuple

from uop_conformance.plugin import OUTCOMES

_ROW = re.compile(r"^([a-z ]+?)" + r" +(\d+|-)" * len(OUTCOMES) + "$", re.MULTILINE)


class Run(NamedTuple):
    status: int
    output: str

    @property
    def rows(self):
        """The outcomes that each capability had, with their counts."""
        return {
            name: {key: int(n) for key, n in zip(OUTCOMES, counts, strict=True) if n != "-"}
            for name, *counts in _ROW.findall(self.output)
        }


def run_kit(folder, *arguments, env=None):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    done = subprocess.run(
        [*command, "--pyargs", *arguments],
        cwd=folder,
        env=env,
        capture_output=True,
        text=True,
        check=False,
        timeout=3600,
    )
    return Run(done.returncode, done.stdout + done.stderr)
