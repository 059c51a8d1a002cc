"""Collects the events that BPF summed because the ring buffer was filling up."""

import time
from collections.abc import Iterator

from gpufs import records
from gpufs.capture import abi
from gpufs.capture.abi import RecordType
from gpufs.capture.bpf import Table
from gpufs.capture.events import Events, Observation


class Sums:
    """BPF may be adding to an entry at any time, so entries are compared, not taken out."""

    def __init__(self, table: Table, events: Events, summed: int) -> None:
        self._table = table
        self._events = events
        self._summed = summed
        self._reported: dict[bytes, tuple[int, int]] = {}
        table.clear()

    def collect(self, summed: int, *, everything: bool) -> Iterator[Observation]:
        """`summed` is the context's counter. A sum waits for its stack, unless `everything`."""
        if summed == self._summed:
            return
        now, waiting = time.monotonic_ns(), False
        for key, value in self._table.items():
            _, stack, kernel, kind, call = abi.SUM_KEY.unpack(key)
            if stack and not everything and not self._events.stacks.get(stack):
                waiting = True
                continue
            count, amount = abi.SUM.unpack(value)
            counted, amounted = self._reported.get(key, (0, 0))
            if (count, amount) == (counted, amounted):
                continue
            self._reported[key] = count, amount
            first = kernel if kind == RecordType.LAUNCH else 0
            one = self._events.observe(kind, call, 0, now, stack, (first, kernel, 0, 0, 0, 0, 0))
            if total := records.as_sum(one.event):
                total.count, total.amount = count - counted, amount - amounted
                yield one._replace(event=total)
        if not waiting:
            self._summed = summed
