"""`uop cache`: the size of the disk cache, and clearing it.

Only the files in uop's own folder are touched, never the folder that the user named for it.
"""

from __future__ import annotations

import contextlib

import uop
from uop.runtime.caches.disk_cache import MAX_BYTES, open_cache
from uop.runtime.profile_reports import counted, size
from uop_tools.commands import CommandError, parser_for


def main(arguments: list[str]) -> int:
    parser = parser_for("cache")
    parser.add_argument("action", nargs="?", choices=("size", "clear"), default="size")
    is_clearing = parser.parse_args(arguments).action == "clear"
    named = uop.current_options().cache_dir
    if named == "":
        print("The disk cache is off: UOP_CACHE_DIR is empty.")
        return 0
    if (cache := open_cache(named)) is None:
        raise CommandError(
            f"the cache in {named or 'the default folder'} is not in use: it cannot be made, or "
            "another user could write to it. Set UOP_CACHE_DIR to a folder of your own."
        )
    folder, sizes = cache.folder, []
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):  # Another process may be pruning.
            if path.is_file():
                nbytes = path.stat().st_size
                if is_clearing:
                    path.unlink()
                sizes.append(nbytes)
    contents = f"{counted(len(sizes), 'entry', 'entries')}, {size(sum(sizes))}"
    print(
        f"{folder}: "
        + (f"removed {contents}" if is_clearing else f"{contents} of {size(MAX_BYTES)}")
    )
    return 0
