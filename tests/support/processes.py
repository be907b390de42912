"""Runs a script in a process of its own, from a file, where kernels find their source."""

import os
import subprocess
import sys
import textwrap


def run_script(folder, *parts, **environment):
    """It verifies no graph, as for a user, and so it uses the disk cache."""
    script = folder / "script.py"
    script.write_text("\n".join(map(textwrap.dedent, parts)))
    environment = os.environ | {"UOP_VERIFY": "0"} | environment
    command = [sys.executable, script]
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=120, check=False
    )
