"""A command that is started but waits, before its exec, for its profile to be ready."""

import errno
import os
import select
import signal
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from gpufs.errors import GpufsError
from gpufs.linux import Syscall, pidfd_open, syscall


class CommandError(GpufsError):
    """It could not be run. `status` is what a shell would give."""

    def __init__(self, program: str, code: int) -> None:
        super().__init__(
            f"cannot run {program}: {os.strerror(code)}", "Check its name, mode and your PATH."
        )
        self.status = 127 if code == errno.ENOENT else 126


def _wait_then_exec(argv: Sequence[str], gate: int, failure: int, to_stderr: bool) -> NoReturn:
    try:
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these for itself
            signal.signal(number, signal.SIG_DFL)
        if to_stderr:
            os.dup2(2, 1)
        if os.read(gate, 1):
            os.execvp(argv[0], list(argv))
    except OSError as error:
        os.write(failure, bytes([error.errno or errno.ENOENT]))
    except ValueError:
        os.write(failure, bytes([errno.ENOENT]))
    finally:
        os._exit(127)


class Command:
    """Make it before any thread is started."""

    def __init__(self, argv: Sequence[str], *, output_to_stderr: bool = False) -> None:
        self._program = argv[0]
        gate, opener = os.pipe()
        self._failure, failure = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            os.close(opener)
            _wait_then_exec(argv, gate, failure, output_to_stderr)
        os.close(gate)
        os.close(failure)
        self._opener: int | None = opener
        self._handle = pidfd_open(self.pid)

    def _close_gate(self) -> None:
        if self._opener is not None:
            os.close(self._opener)
            self._opener = None

    def start(self) -> None:
        if self._opener is not None:
            with suppress(BrokenPipeError):
                os.write(self._opener, b"!")
        self._close_gate()
        with open(self._failure, "rb") as failure:
            if code := failure.read():
                raise CommandError(self._program, code[0])

    def has_exited(self) -> bool:
        return bool(select.select([self._handle], [], [], 0)[0])

    def send_signal(self, number: int) -> None:
        with suppress(OSError):
            syscall(Syscall.PIDFD_SEND_SIGNAL, self._handle, number, None, 0)

    def wait(self) -> int:
        """Its exit status as a shell gives it. If it was never started, it never runs."""
        self._close_gate()
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return 128 - status if status < 0 else status
