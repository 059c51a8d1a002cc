"""gflame: flame graphs and folded stacks."""

import argparse
import itertools
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import NoReturn

from gpufs import text
from gpufs.errors import GpufsError
from gpufs.profile.folded import folded_lines
from gpufs.profile.model import WEIGHTS, Profile
from gpufs.profile.svg import svg_lines

from . import source
from .cli import Parser, run, say, write_out
from .output import Output

_EXTENSIONS = {".svg": "svg", ".folded": "folded", ".txt": "folded", "": "svg"}


def _parse() -> argparse.Namespace:
    parser = Parser(
        prog="gflame",
        usage=f"%(prog)s [options] {source.USAGE}",
        description="Draw one flame graph, from the Python line down to the device instruction.",
    )
    add = parser.add_argument
    add("-w", "--weight", choices=WEIGHTS, help="what width means (device where it is measured)")
    add("-o", "--output", metavar="FILE", help="default: standard output; on a terminal, flame.svg")
    add("--format", choices=("svg", "folded"), help="default: by FILE's extension, else svg")
    add(
        "--lines",
        action="store_true",
        help="tell Python frames apart by line, and unnamed ones by address",
    )
    arguments = source.parse(parser)

    extension = os.path.splitext(arguments.output or "")[1].lower()
    if not arguments.format and extension not in _EXTENSIONS:
        parser.error(f"no format ends in {extension}; use .svg or .folded, or give --format")
    arguments.format = arguments.format or _EXTENSIONS[extension]
    if arguments.output == "-":
        arguments.output = None
    elif arguments.output is None and arguments.format == "svg" and sys.stdout.isatty():
        names = (f"flame-{n}.svg" if n > 1 else "flame.svg" for n in itertools.count(1))
        arguments.output = next(name for name in names if not os.path.lexists(name))
    return arguments


def _choose_weight(profile: Profile, wanted: str | None) -> str:
    if wanted or profile.total("device") or not profile.total("launches"):
        return wanted or "device"
    say(
        "no device time was measured, so width is launches and not time."
        " `gpufs doctor` says which drivers give time."
    )
    return "launches"


def _nothing_to_draw(profile: Profile, weight: str) -> GpufsError:
    over = text.duration(profile.duration_ns)
    if not profile.processes:
        return GpufsError(
            f"no program used an accelerator in {over}", "Run `gps` to list those that do."
        )
    others = [name for name in WEIGHTS if profile.total(name)]
    return GpufsError(
        f"there is nothing to draw: no {WEIGHTS[weight].meaning} in {over}",
        f"Sample for longer, or give -w one of: {', '.join(others)}."
        if others
        else "Sample for longer, while the program is busy.",
    )


def _deliver(lines: Iterator[str], output: Output | None) -> None:
    if not output:
        write_out(lines)
        return
    try:
        output.file.writelines(line.encode() for line in lines)
        output.keep()
    except BrokenPipeError:
        return
    except OSError as error:
        raise output.failure(error) from None
    say(f"wrote {output.path}")


def _gflame() -> int:
    arguments = _parse()
    needs_stdout = arguments.output is None and not sys.stdout.isatty()
    with source.opened(arguments, needs_stdout=needs_stdout) as chosen, ExitStack() as cleanup:
        output = None
        if arguments.output is not None:
            output = cleanup.enter_context(closing(Output(arguments.output)))
        profile = chosen.profile()
        weight = _choose_weight(profile, arguments.weight)
        for caveat in profile.caveats(weight):
            say(caveat)
        if not profile.total(weight):
            if not arguments.command:
                raise _nothing_to_draw(profile, weight)
            say(str(_nothing_to_draw(profile, weight)))  # the status is the command's
        elif arguments.format == "svg":
            _deliver(svg_lines(profile, WEIGHTS[weight], arguments.lines), output)
        else:
            _deliver(folded_lines(profile.weights[weight], arguments.lines), output)
    return chosen.status


def main() -> NoReturn:
    run(_gflame)
