"""Holds a command's processes, for a moment, wherever they might otherwise outrun their probes:
after a fork, an exec and each library load.

ptrace is used because the parents never see its stops, and the kernel undoes it if we die.
"""

import ctypes
import os
import signal
import struct
import threading
from collections.abc import Callable
from contextlib import suppress

from gpufs.linux import Syscall, syscall

_PEEK_DATA, _PEEK_USER, _CONTINUE = 2, 3, 7
_GET_SIGINFO, _SEIZE, _LISTEN = 0x4202, 0x4206, 0x4208
_TRACE_FORK_VFORK_CLONE_EXEC = 0x1E
_EVENT_EXEC, _EVENT_STOP = 4, 128
_ALL_OF_THIS_THREAD = 0x40000000 | 0x20000000  # __WALL and __WNOTHREAD
_RDI, _ORIG_RAX = 14 * 8, 15 * 8
_CLONE, _FORK, _CLONE3 = 56, 57, 435
_CLONE_VM = 0x100
_SENT_BY_KERNEL = 0x80
_SIGINFO_BYTES = 128
_WAKE = signal.SIGURG


def _peek(request: int, tid: int, address: int) -> int:
    word = ctypes.create_string_buffer(8)
    syscall(Syscall.PTRACE, request, tid, address, word)
    return int.from_bytes(word.raw, "little")


def _has_own_memory(tid: int) -> bool:
    """Whether a newborn was forked. Threads and vfork's children run on probes already there."""
    call = _peek(_PEEK_USER, tid, _ORIG_RAX)
    flags = _peek(_PEEK_USER, tid, _RDI)
    if call == _CLONE3:
        flags = _peek(_PEEK_DATA, tid, flags)
    return call == _FORK or (call in (_CLONE, _CLONE3) and not flags & _CLONE_VM)


def _loaded_library(tid: int, number: int) -> bool:
    """A real SIGCHLD never has this code. See on_library_load in bpf/capture.bpf.c."""
    if number != signal.SIGCHLD:
        return False
    info = ctypes.create_string_buffer(_SIGINFO_BYTES)
    syscall(Syscall.PTRACE, _GET_SIGINFO, tid, 0, info)
    return bool(struct.unpack_from("8xi", info)[0] == _SENT_BY_KERNEL)


class Tracer:
    """Make it on the main thread. Raises OSError if the process cannot be traced."""

    def __init__(self, pid: int, hold: Callable[[int], object]) -> None:
        self._pid = pid
        self._hold = hold
        self._stopping = False
        self._error: OSError | None = None
        self._seized = threading.Event()
        signal.signal(_WAKE, lambda *_: None)
        # A tracer is a thread, and its end lets every process go.
        self._thread = threading.Thread(target=self._trace, name="gpufs-tracer", daemon=True)
        self._thread.start()
        self._seized.wait()
        if self._error:
            raise self._error

    def _trace(self) -> None:
        try:
            syscall(Syscall.PTRACE, _SEIZE, self._pid, 0, _TRACE_FORK_VFORK_CLONE_EXEC)
        except OSError as error:
            self._error = error
            return
        finally:
            self._seized.set()
        info = ctypes.create_string_buffer(_SIGINFO_BYTES)
        # A stop is only looked at, not collected, so that its signal survives our death.
        flags = os.WEXITED | os.WSTOPPED | os.WNOWAIT | _ALL_OF_THIS_THREAD
        while not self._stopping:
            try:
                syscall(Syscall.WAITID, os.P_ALL, 0, info, flags, None)
            except InterruptedError:
                continue
            except ChildProcessError:
                return
            code, tid, status = struct.unpack_from("8xi4xi4xi", info)
            with suppress(OSError):  # it was killed meanwhile
                if code in (os.CLD_TRAPPED, os.CLD_STOPPED):
                    self._resume(tid, event=status >> 8, number=status & 0xFF)
                elif tid == self._pid:
                    return  # its status is for whoever started it
                else:
                    os.waitpid(tid, _ALL_OF_THIS_THREAD)  # lets its real parent collect it

    def _resume(self, tid: int, event: int, number: int) -> None:
        if event == _EVENT_STOP and number != signal.SIGTRAP:
            syscall(Syscall.PTRACE, _LISTEN, tid, 0, 0)  # stopped by job control, and stays so
            return
        is_ours = not event and _loaded_library(tid, number)
        try:
            if is_ours or event == _EVENT_EXEC or (event == _EVENT_STOP and _has_own_memory(tid)):
                self._hold(tid)
        finally:
            syscall(Syscall.PTRACE, _CONTINUE, tid, 0, 0 if event or is_ours else number)

    def release(self) -> None:
        self._stopping = True
        while self._thread.is_alive() and self._thread.ident:
            with suppress(ProcessLookupError):
                signal.pthread_kill(self._thread.ident, _WAKE)
            self._thread.join(0.01)
