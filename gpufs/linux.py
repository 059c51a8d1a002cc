"""The x86-64 system calls that Python's library lacks, in all builds or in conda-forge's."""

import ctypes
import os
import struct
from enum import IntEnum

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long

Argument = int | bytes | ctypes.Array[ctypes.c_char] | None


class Syscall(IntEnum):
    PTRACE = 101
    SETGROUPS = 116
    SETRESUID = 117
    SETRESGID = 119
    CAPGET = 125
    CAPSET = 126
    UMOUNT2 = 166
    WAITID = 247
    PERF_EVENT_OPEN = 298
    MEMFD_CREATE = 319
    BPF = 321
    PIDFD_SEND_SIGNAL = 424
    PIDFD_OPEN = 434
    OPENAT2 = 437


def syscall(number: Syscall, *arguments: Argument) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = _libc.syscall(ctypes.c_long(number), *words)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def pidfd_open(pid: int) -> int:
    return syscall(Syscall.PIDFD_OPEN, pid, 0)


def perf_event_open(
    kind: int,
    config: int,
    *,
    pid: int = -1,
    cpu: int = -1,
    period: int = 0,
    flags: int = 0,
    wakeup: int = 0,
    extra: tuple[int, int] = (0, 0),
) -> int:
    """`flags` is the bit field of `struct perf_event_attr`; `extra` is config1 and config2."""
    size, close_on_exec = 128, 8
    attr = struct.pack("IIQQQQQIIQQ", kind, size, config, period, 0, 0, flags, wakeup, 0, *extra)
    buffer = ctypes.create_string_buffer(attr, size)
    return syscall(Syscall.PERF_EVENT_OPEN, buffer, pid, cpu, -1, close_on_exec)


def cpu_list(state: str) -> list[int]:
    """The CPUs that are "online" or "possible"."""
    with open(f"/sys/devices/system/cpu/{state}") as file:
        spans = [span.split("-") for span in file.read().strip().split(",")]
    return [cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)]
