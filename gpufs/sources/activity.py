"""Tells at once which processes map code or fork, so that nobody has to poll all of /proc.

These are the records that the kernel keeps for perf. Nothing is sampled.
"""

import mmap
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from gpufs.linux import cpu_list, perf_event_open
from gpufs.text import decode

_SOFTWARE, _DUMMY = 1, 9
_MMAP, _TASK, _WATERMARK, _MMAP2 = 1 << 8, 1 << 13, 1 << 14, 1 << 23
_LOST, _FORK, _MAPPED = 2, 7, 10
_HEAD_AT, _TAIL_AT = 1024 // 8, 1032 // 8
_RING_BYTES = 16 * mmap.PAGESIZE


class Mapped(NamedTuple):
    pid: int
    inode: int
    path: str


class Forked(NamedTuple):
    pid: int
    parent: int


class Overflowed:
    """Some records were dropped."""


class Activity:
    """Raises OSError without CAP_PERFMON. Read it when one of `fds` is ready."""

    def __init__(self) -> None:
        self.fds: list[int] = []
        self._rings: list[mmap.mmap] = []
        flags = _MMAP | _MMAP2 | _TASK | _WATERMARK
        try:
            for cpu in cpu_list("online"):
                self.fds.append(perf_event_open(_SOFTWARE, _DUMMY, cpu=cpu, flags=flags, wakeup=1))
                self._rings.append(mmap.mmap(self.fds[-1], mmap.PAGESIZE + _RING_BYTES))
        except OSError:
            self.close()
            raise

    def read(self) -> Iterator[Mapped | Forked | Overflowed]:
        for ring in self._rings:
            with memoryview(ring) as raw, raw.cast("Q") as words:
                head, tail = words[_HEAD_AT], words[_TAIL_AT]
                start = mmap.PAGESIZE + tail % _RING_BYTES
                data = ring[start : start + head - tail]
                data += ring[mmap.PAGESIZE : mmap.PAGESIZE + head - tail - len(data)]
                words[_TAIL_AT] = head
            yield from _parse(data)

    def close(self) -> None:
        for ring in self._rings:
            ring.close()
        for fd in self.fds:
            os.close(fd)


def _parse(data: bytes) -> Iterator[Mapped | Forked | Overflowed]:
    at = 0
    while at < len(data):
        kind, _, size, pid, other = struct.unpack_from("IHHII", data, at)
        if kind == _MAPPED:
            (inode,) = struct.unpack_from("Q", data, at + 48)
            yield Mapped(pid, inode, decode(data[at + 72 : at + size].partition(b"\0")[0]))
        elif kind == _FORK and pid != other:  # a new thread has its parent's PID
            yield Forked(pid, other)
        elif kind == _LOST:
            yield Overflowed()
        at += size
