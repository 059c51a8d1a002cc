"""SOURCE, as gprofile and gflame take it."""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from gpufs.client.command import Command
from gpufs.errors import GpufsError
from gpufs.profile.model import Profile
from gpufs.profile.recording import read_recording

from . import live
from .cli import Parser, say, whole_number

USAGE = "(-p PID | -a | FILE... | - | -- COMMAND...)"
_MAX_PID, _MAX_HZ, _MAX_SECONDS = 2**31 - 1, 10_000, 1e7


def _pids(word: str) -> list[int]:
    return [whole_number(_MAX_PID)(each) for each in word.replace(",", " ").split() or [word]]


def _seconds(word: str) -> float:
    try:
        if 0 < float(word) <= _MAX_SECONDS:
            return float(word)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{word!r} is not a positive number of seconds")


def parse(parser: Parser) -> argparse.Namespace:
    """Adds the arguments of SOURCE to a command's own, and parses them all."""
    add = parser.add_argument_group("source").add_argument
    add("files", nargs="*", metavar="FILE", help="recordings to add up, or - for standard input")
    add(
        *("-p", "--pid"),
        dest="pids",
        metavar="PID",
        type=_pids,
        action="extend",
        default=[],
        help="a running program; repeat it or use commas for several",
    )
    add("-a", "--all", action="store_true", help="every program that you may inspect")
    add(
        "-d",
        "--duration",
        metavar="SECONDS",
        type=_seconds,
        help="default: until Ctrl-C or the end",
    )
    add("-F", "--frequency", metavar="HZ", type=whole_number(_MAX_HZ), help="default: 499 a thread")
    add("--exact", action="store_true", help="see every call, whatever that costs (always so now)")
    add(
        "--no-hold",
        dest="hold",
        action="store_false",
        help="do not ptrace COMMAND, so that a debugger can; its first calls may be missed",
    )
    parser.add_root()
    parser.add_version()

    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    arguments = parser.parse_intermixed_args(words[:split])
    arguments.command = words[split + 1 :]
    given = [arguments.pids, arguments.all, arguments.files, arguments.command]
    if sum(map(bool, given)) != 1:
        parser.error("name one source: -p PID, -a, recordings, or -- COMMAND")
    if arguments.files and (arguments.duration or arguments.frequency):
        parser.error("-d and -F are for live sources, not recordings")
    return arguments


def _load(name: str) -> Profile:
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
            return read_recording(file, "standard input" if name == "-" else name)
    except OSError as error:
        fix = "Check the name. To run a command, put `--` before it."
        raise GpufsError(
            f"cannot read {name}: {error.strerror}",
            f"For a running program, use `-p {name}`." if name.isdigit() else fix,
        ) from None


@dataclass
class Source:
    arguments: argparse.Namespace
    command: Command | None
    caught: list[int]
    status: int = 0  # the command's, once the source is closed

    def profile(self, sink: live.Sink | None = None) -> Profile:
        if self.arguments.files:
            profile = Profile()
            for name in self.arguments.files:
                profile.merge(_load(name))
        else:
            profile = live.capture(self.arguments, self.command, self.caught, sink)
        for note in profile.notes:
            say(note)
        return profile


@contextmanager
def opened(arguments: argparse.Namespace, *, needs_stdout: bool) -> Iterator[Source]:
    """A command is never ended by its profile: leaving this waits for it.

    With `needs_stdout`, the command's output goes to standard error, clear of the result.
    """
    command = None
    if arguments.command:
        command = Command(arguments.command, output_to_stderr=needs_stdout)
    with nullcontext(list[int]()) if arguments.files else live.caught_signals(command) as caught:
        source = Source(arguments, command, caught)
        try:
            yield source
            if command and not command.has_exited() and not caught:
                say(
                    f"the profile is done; waiting for {os.path.basename(arguments.command[0])} to end"
                )
        finally:
            if command:
                source.status = command.wait()
