"""What every command shares: arguments, messages and exit statuses."""

import argparse
import os
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NoReturn

from gpufs.errors import GpufsError
from gpufs.text import printable

_INTERRUPTED = 128 + signal.SIGINT


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version  # slow to import

        print(f"gpufs {version('gpufs')}")
        parser.exit()


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)}. See `{self.prog} --help`.\n")

    def add_version(self) -> None:
        self.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")

    def add_root(self) -> None:
        self.add_argument(
            "--root",
            metavar="DIR",
            help="the tree to read (default: $GPUFS_ROOT, else /gpuproc, else none is needed)",
        )


def whole_number(most: int) -> Callable[[str], int]:
    def convert(word: str) -> int:
        if not (word.isascii() and word.isdigit() and len(word) < 20 and 0 < int(word) <= most):
            raise argparse.ArgumentTypeError(f"{word!r} is not a whole number from 1 to {most}")
        return int(word)

    return convert


def say(message: str) -> None:
    with suppress(OSError):  # a terminal that has hung up must not cost the result
        print(f"{os.path.basename(sys.argv[0])}: {printable(message)}", file=sys.stderr, flush=True)


def write_out(lines: Iterable[str]) -> None:
    try:
        sys.stdout.buffer.writelines(line.encode() for line in lines)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        _silence_output()
    except OSError as error:
        _silence_output()
        raise GpufsError(
            f"cannot write to standard output ({error.strerror})", "Send it somewhere else."
        ) from None


def _silence_output() -> None:
    """Python would try again at exit, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def run(command: Callable[[], int]) -> NoReturn:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # it was closed, as by `>&-`
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    try:
        status = command()
    except GpufsError as error:
        say(str(error))
        status = error.status
    except OSError as error:
        subject = (
            f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
        )
        say(f"{subject}{error.strerror or error}. Run `gpufs doctor` to check the set-up.")
        status = 1
    except KeyboardInterrupt:
        status = _INTERRUPTED
    sys.exit(status)
