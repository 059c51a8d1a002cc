"""gps: ps for programs that use accelerators."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import closing
from typing import NoReturn

from gpufs import text
from gpufs.client.contexts import Row, list_contexts
from gpufs.client.roots import LocalRoot, open_root

from .cli import Parser, run, say, write_out

# Each key of `contexts`, with its heading and alignment.
_COLUMNS = {
    "pid": ("PID", "right"),
    "user": ("USER", "left"),
    "device": ("DEVICE", "right"),
    "api": ("API", "left"),
    "memory_bytes": ("MEMORY", "right"),
    "util_percent": ("%UTIL", "right"),
    "launches": ("LAUNCHES", "right"),
    "container": ("CONTAINER", "left"),
    "command": ("COMMAND", "left"),
}


def _cell(key: str, value: str | int | None, for_people: bool) -> str:
    if value is None:
        return text.UNKNOWN
    if isinstance(value, str):
        return text.escape(value)
    return text.size(value).replace(" ", "") if for_people and key == "memory_bytes" else str(value)


def _table(rows: list[Row], for_people: bool) -> Iterator[str]:
    from tabulate import tabulate  # --json has no use for it

    cells = [[_cell(key, row.get(key), for_people) for key in _COLUMNS] for row in rows]
    headings, alignments = zip(*_COLUMNS.values(), strict=True)
    table = tabulate(
        [headings, *cells], tablefmt="plain", disable_numparse=True, colalign=alignments
    )
    width = shutil.get_terminal_size().columns if for_people else None
    return (line[:width] + "\n" for line in table.split("\n"))


def _json(rows: list[Row]) -> str:
    fit = [
        {k: text.well_formed(v) if isinstance(v, str) else v for k, v in r.items()} for r in rows
    ]
    return json.dumps(fit, indent=2) + "\n"


def _gps() -> int:
    parser = Parser(prog="gps", description="List the programs that use accelerators.")
    parser.add_argument("--json", action="store_true", help="an array of objects; unknown is null")
    parser.add_root()
    parser.add_version()
    arguments = parser.parse_args()
    with closing(open_root(arguments.root)) as root:
        rows = list_contexts(root)
    write_out([_json(rows)] if arguments.json else _table(rows, sys.stdout.isatty()))
    if isinstance(root, LocalRoot) and sys.stderr.isatty() and (rows or os.geteuid()):
        unseen = ", and other users' programs are not seen" if os.geteuid() else ""
        say(f"with no mount nothing is counted{unseen}. Run `sudo gpufs mount`.")
    return 0


def main() -> NoReturn:
    run(_gps)
