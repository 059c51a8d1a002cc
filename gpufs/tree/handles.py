"""Open files. Every failure is an OSError with the errno that the reader gets."""

import errno
import os
from collections.abc import Callable

from gpufs.state.context import Context
from gpufs.state.machine import Machine
from gpufs.symbols.modules import Module

_LONGEST_LINE = 4096


def refusal(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class Handle:
    def read(self, offset: int, size: int) -> bytes:
        raise refusal(errno.EBADF)

    def write(self, data: bytes) -> None:
        raise refusal(errno.EBADF)

    def close(self) -> None:
        pass


class Lines:
    """Gathers writes into lines, wherever they happen to be cut."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> list[str]:
        *lines, self._rest = (self._rest + data).split(b"\n")
        if len(self._rest) > _LONGEST_LINE:
            self._rest = b""
            raise refusal(errno.EINVAL)
        return [line.decode(errors="replace").strip() for line in lines]

    def finish(self) -> list[str]:
        return self.feed(b"\n") if self._rest else []


class Text(Handle):
    """`check` raises once the file may no longer be read."""

    def __init__(self, render: Callable[[], bytes], check: Callable[[], None]) -> None:
        self._render = render
        self._check = check
        self._snapshot: bytes | None = None

    def read(self, offset: int, size: int) -> bytes:
        if offset == 0 or self._snapshot is None:
            self._check()
            try:
                self._snapshot = self._render()
            except OSError:
                self._check()  # most likely the process exited meanwhile
                raise
        return self._snapshot[offset : offset + size]


class Code(Handle):
    def __init__(self, module: Module) -> None:
        self._module = module

    def read(self, offset: int, size: int) -> bytes:
        return self._module.elf.read(offset, size)


class Control(Handle):
    """As in sysfs, a write ends a command with or without a newline, so that it can fail."""

    def __init__(self, machine: Machine, context: Context, check: Callable[[], None]) -> None:
        self._check = check
        self._commands: dict[bytes, Callable[[], None]] = {
            b"pause": lambda: machine.set_paused(context, True),
            b"resume": lambda: machine.set_paused(context, False),
            b"rescan": lambda: machine.examine(context.pid),
        }

    def write(self, data: bytes) -> None:
        self._check()
        words = list(filter(None, map(bytes.strip, data.splitlines())))
        if not all(word in self._commands for word in words):
            raise refusal(errno.EINVAL)
        for word in words:
            self._commands[word]()
