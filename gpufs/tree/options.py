"""The `key=value` words that a reader writes to `samples`."""

import errno
from dataclasses import dataclass, replace

from gpufs.tree.handles import refusal

# Not round, so that it does not beat with a program's own rhythm.
DEFAULT_HZ = 499
MAX_HZ = 10_000
_MAX_SECONDS = 1e7
_MAX_PID = 1 << 22


@dataclass(frozen=True)
class Options:
    hz: int = DEFAULT_HZ
    duration: float | None = None
    pids: tuple[int, ...] = ()
    descendants_of: int | None = None
    code: bool = False


def number(text: str, low: int = 1, high: int = _MAX_PID) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10 and low <= int(text) <= high):
        raise refusal(errno.EINVAL)
    return int(text)


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) <= _MAX_SECONDS:
            return float(text)
    except ValueError:
        pass
    raise refusal(errno.EINVAL)


def parse(line: str) -> Options:
    options = Options()
    for word in line.split():
        match word.split("=", 1):
            case ["hz", value]:
                options = replace(options, hz=number(value, 0, MAX_HZ))
            case ["duration", value]:
                options = replace(options, duration=_seconds(value))
            case ["pid", value]:
                options = replace(options, pids=tuple(map(number, value.split(","))))
            case ["tree", value]:
                options = replace(options, descendants_of=number(value))
            case ["code", value]:
                options = replace(options, code=bool(number(value, 0, 1)))
            case _:
                raise refusal(errno.EINVAL)
    return options
