"""Acting as another user, so that the kernel decides what that user may do."""

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gpufs.linux import Syscall, syscall

_CAPABILITY_VERSION = 0x20080522
_LOW = 0xFFFFFFFF


@dataclass(frozen=True)
class Credentials:
    uid: int
    gid: int
    groups: tuple[int, ...] = ()
    capabilities: int = 0


def _capability_call(call: Syscall, words: bytes) -> tuple[int, ...]:
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0))
    data = ctypes.create_string_buffer(words, 24)
    syscall(call, header, data)
    return struct.unpack("6I", data.raw)


def _set_groups(groups: tuple[int, ...]) -> None:
    syscall(Syscall.SETGROUPS, len(groups), struct.pack(f"{len(groups)}I", *groups))


@contextmanager
def acting_as(who: Credentials) -> Iterator[None]:
    """Changes this thread alone, which is why libc's wrappers are not used.

    A daemon that is not root serves only its own user, and stays as it is.
    """
    if os.geteuid() != 0:
        yield
        return
    gid, groups = os.getegid(), tuple(os.getgroups())
    # Effective, permitted and inheritable: the low halves, then the high ones.
    own = _capability_call(Syscall.CAPGET, b"")
    lent = list(own)
    lent[0] &= who.capabilities & _LOW
    lent[3] &= who.capabilities >> 32
    regroup = set(groups) != set(who.groups)
    try:
        if regroup:
            _set_groups(who.groups)
        syscall(Syscall.SETRESGID, -1, who.gid, -1)
        syscall(Syscall.SETRESUID, -1, who.uid, 0)
        _capability_call(Syscall.CAPSET, struct.pack("6I", *lent))
        yield
    finally:
        syscall(Syscall.SETRESUID, -1, 0, -1)
        _capability_call(Syscall.CAPSET, struct.pack("6I", *own))
        syscall(Syscall.SETRESGID, -1, gid, -1)
        if set(os.getgroups()) != set(groups):
            _set_groups(groups)
