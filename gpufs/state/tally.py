"""A context's figures, added up over each stretch for which it was probed."""

import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass

from gpufs.capture import abi
from gpufs.capture.target import Target

_UTILISATION_WINDOW_NS = 1_000_000_000
_SHORTEST_WINDOW_NS = 100_000_000
_IDLE_CPU_SHARE = 0.05
_CALL_COUNTERS = (
    *("launches", "sync_calls", "sync_wait_ns", "alloc_calls", "alloc_bytes"),
    *("free_calls", "copy_calls", "unsized_copies"),
)

# Each kind of loss, by the name that users see.
LOSSES = {
    "lost_ring": "events (the kernel's buffer was full)",
    "lost_stacks": "stacks (the events were kept)",
    "lost_allocations": "allocations (too many are live to list)",
    "lost_tables": "table entries (too many kernels or calls at once)",
    "lost_origins": "origins of commands (queued too deep, or by a call that is not probed)",
    "lost_records": "records (they could not be decoded)",
}


@dataclass
class KernelFigures:
    launches: int = 0
    device_ns: int = 0
    grid: tuple[int, ...] | None = None
    block: tuple[int, ...] | None = None

    def add(self, other: "KernelFigures") -> None:
        self.launches += other.launches
        self.device_ns += other.device_ns
        if other.launches:
            self.grid, self.block = other.grid, other.block


def _busy_ns(raw: abi.Counters, now: int) -> int:
    return int(raw.busy_ns + (max(now - raw.busy_since, 0) if raw.running else 0))


def read_counters(target: Target) -> Counter[str]:
    raw = target.counters
    counts = Counter({name: getattr(raw, name, 0) for name in (*_CALL_COUNTERS, *LOSSES)})
    for name, count in zip(("h2d", "d2h", "d2d", "other"), raw.copy_bytes, strict=True):
        counts[f"copy_{name}_bytes"] = count
    counts["device_time_ns"] = raw.device_ns
    counts["lost_records"] = target.failed_records
    counts["lost_origins"] = raw.strangers if target.from_start else 0
    return counts


def _kernel_figures(target: Target) -> list[tuple[str, KernelFigures]]:
    return [
        (
            kernel.name,
            KernelFigures(
                totals.launches,
                totals.device_ns,
                tuple(totals.grid),
                tuple(totals.block) if totals.block[0] else None,
            ),
        )
        for kernel, totals in target.kernel_totals()
    ]


class Tally:
    def __init__(self) -> None:
        self.has_counted = False
        # The finished stretches and the current one change together, for readers with no lock.
        self._now: tuple[Counter[str], Target | None, int] = Counter(), None, 0
        self._past_kernels: dict[str, KernelFigures] = {}
        self._busy: deque[tuple[int, int]] = deque(maxlen=8)
        self._cpu: deque[tuple[int, int]] = deque(maxlen=3)
        self._settled = False  # nothing from before the probes can still be running unseen

    def begin(self, target: Target) -> None:
        self._now = self._now[0], target, time.monotonic_ns()
        self.has_counted = True
        self.note_busy_time()

    def end(self) -> None:
        """Needs the engine's lock."""
        self._past_kernels = self.kernels()
        self._now = self.counters(), None, 0
        self._busy.clear()
        self._cpu.clear()
        self._settled = False

    def counters(self) -> Counter[str]:
        past, target, since = self._now
        if not target:
            return past
        return past + read_counters(target) + Counter(observed_ns=time.monotonic_ns() - since)

    def kernels(self) -> dict[str, KernelFigures]:
        """Needs the engine's lock."""
        target = self._now[1]
        merged: dict[str, KernelFigures] = {}
        for name, figures in (
            *self._past_kernels.items(),
            *(_kernel_figures(target) if target else ()),
        ):
            merged.setdefault(name, KernelFigures()).add(figures)
        return merged

    def note_busy_time(self) -> None:
        if target := self._now[1]:
            now = time.monotonic_ns()
            self._busy.append((now, _busy_ns(target.counters, now)))
            self._settled = self._settled or self._is_settled(target, now)

    def _is_settled(self, target: Target, now: int) -> bool:
        """A CPU device that is running something uses the process's CPU time."""
        raw = target.counters
        if target.from_start or raw.running or raw.device_ns:
            return True
        with suppress(OSError):
            self._cpu.append((now, target.program.process.cpu_ns()))
        if len(self._cpu) != self._cpu.maxlen:
            return False
        (then, before), (now, after) = self._cpu[0], self._cpu[-1]
        return after - before < _IDLE_CPU_SHARE * (now - then)

    def utilisation(self) -> int | None:
        """The percentage of about the last second for which a command was running."""
        target, notes, now = self._now[1], tuple(self._busy), time.monotonic_ns()
        if not target or not notes or not self._settled:
            return None
        old_enough = [note for note in notes if now - note[0] >= _UTILISATION_WINDOW_NS]
        then, before = old_enough[-1] if old_enough else notes[0]
        if now - then < _SHORTEST_WINDOW_NS:
            return None
        return min(
            max(round(100 * (_busy_ns(target.counters, now) - before) / (now - then)), 0), 100
        )
