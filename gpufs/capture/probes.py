"""Puts programs on one process's functions and timers.

Each is held by a descriptor, so the kernel removes it when gpufs dies.
"""

import ctypes
import errno
import os
import struct
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from gpufs.linux import Syscall, perf_event_open, syscall
from gpufs.sources.process import Process

UPROBE_MULTI = 48
_PERF_EVENT = 41
_PROG_LOAD, _LINK_CREATE = 5, 28
_KPROBE_PROGRAM = 2
_RETURN_ZERO = bytes.fromhex("b700000000000000 9500000000000000")
_SOFTWARE, _TASK_CLOCK = 1, 1
_INHERIT, _INHERIT_THREAD, _REMOVE_ON_EXEC = 1 << 1, 1 << 35, 1 << 36
_TIMER_ATTEMPTS = 4

Site = tuple[int, int]  # an offset in a file, and the cookie that the program gets there


def _bpf(command: int, layout: str, *fields: int) -> int:
    attr = struct.pack(layout, *fields)
    return syscall(Syscall.BPF, command, attr, len(attr))


def empty_program(multi: bool) -> int:
    code, licence = map(ctypes.create_string_buffer, (_RETURN_ZERO, b"MIT"))
    addresses = ctypes.addressof(code), ctypes.addressof(licence)
    return _bpf(_PROG_LOAD, "IIQQ44xI", _KPROBE_PROGRAM, 2, *addresses, UPROBE_MULTI * multi)


def _link_multi(program: int, path: str, pid: int, sites: Sequence[Site], returns: bool) -> int:
    name = ctypes.create_string_buffer(path.encode())
    offsets, cookies = ((ctypes.c_uint64 * len(sites))(*each) for each in zip(*sites, strict=True))
    places = ctypes.addressof(name), ctypes.addressof(offsets), 0, ctypes.addressof(cookies)
    return _bpf(
        _LINK_CREATE, "4I4QIIi", program, 0, UPROBE_MULTI, 0, *places, len(sites), returns, pid
    )


def _link_perf(program: int, event: int, cookie: int) -> int:
    try:
        return _bpf(_LINK_CREATE, "4IQ", program, event, _PERF_EVENT, 0, cookie)
    finally:
        os.close(event)  # the link keeps it alive


def supports_multi() -> bool:
    """Whether one link can hold many probes, and sees every thread of the process it names.

    The first kernels with such links saw one thread. The fix also made them refuse a PID of -1.
    """
    if os.environ.get("GPUFS_PROBES") == "perf":
        return False
    answers = []
    with suppress(OSError), ExitStack() as cleanup:
        cleanup.callback(os.close, program := empty_program(multi=True))
        for pid in (0, -1):
            try:
                os.close(_link_multi(program, "/", pid, [(0, 0)], returns=False))
            except OSError as error:
                answers.append(error.errno)
    return answers == [errno.EBADF, errno.EINVAL]


def attach(
    program: int, file: int, pid: int, sites: Sequence[Site], *, returns: bool, multi: bool
) -> list[int]:
    path = f"/proc/self/fd/{file}"
    if not sites:
        return []
    if multi:
        return [_link_multi(program, path, pid, sites, returns)]
    with open("/sys/bus/event_source/devices/uprobe/type") as number:
        kind = int(number.read())
    name = ctypes.create_string_buffer(path.encode())
    links = []
    with ExitStack() as undo:
        for offset, cookie in sites:
            event = perf_event_open(kind, returns, pid=pid, extra=(ctypes.addressof(name), offset))
            links.append(_link_perf(program, event, cookie))
            undo.callback(os.close, links[-1])
        undo.pop_all()
    return links


def start_timers(program: int, process: Process, hz: int) -> list[int]:
    """A timer of CPU time on each thread, which its later threads inherit.

    A thread born while they are being set might get none or two, so then they are set again.
    """
    flags = _INHERIT | _INHERIT_THREAD | _REMOVE_ON_EXEC
    links: list[int] = []
    for attempts_left in reversed(range(_TIMER_ATTEMPTS)):
        links = []
        with ExitStack() as undo:
            threads = process.threads()
            for thread in threads:
                with suppress(ProcessLookupError):
                    event = perf_event_open(
                        _SOFTWARE, _TASK_CLOCK, pid=thread, period=10**9 // hz, flags=flags
                    )
                    links.append(_link_perf(program, event, 0))
                    undo.callback(os.close, links[-1])
            if process.threads() <= threads or not attempts_left:
                undo.pop_all()
                break
    return links
