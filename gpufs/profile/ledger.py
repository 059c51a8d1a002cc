"""Adds up one process's events by id, and names them only at the end, when all names are known."""

import os
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from gpufs import records
from gpufs.profile.device_time import Sample, Span, Sums, apportion, join
from gpufs.profile.model import BOUNDARY, LAUNCHED_BEFORE, Profile
from gpufs.records import Frame, Frames

# Stand in for the id of a stack that the stream could not give.
_LOST, _LAUNCHED_BEFORE, _BEGAN_BEFORE, _UNKNOWN_ORIGIN = 0, -1, -2, -3
_STAND_INS: dict[int, Frames] = {
    _LOST: (Frame("note", "[stack lost]"),),
    _LAUNCHED_BEFORE: (LAUNCHED_BEFORE,),
    _BEGAN_BEFORE: (Frame("note", "[began before attach]"),),
    _UNKNOWN_ORIGIN: (Frame("note", "[unknown origin]"),),
}
_UNKNOWN_COMMAND = "[unknown command]"

_Key = tuple[str, int, int | str]  # weight, stack, and the kernel's id or the copy's direction


@dataclass
class Definitions:
    """What a stream's ids stand for."""

    stacks: dict[int, Frames] = field(default_factory=_STAND_INS.copy)
    kernels: dict[int, records.Kernel] = field(default_factory=dict)

    def kernel_name(self, number: int) -> str:
        return self.kernels[number].name if number in self.kernels else ""

    @cached_property
    def _sources(self) -> dict[str, str]:
        by_source = sorted(self.kernels.values(), key=lambda kernel: kernel.source)
        return {kernel.name: kernel.source for kernel in by_source}

    def device_frames(self, name: str) -> Frames:
        """For when the stream has ended. Only a kernel has a source; a label stands alone."""
        kernel = Frame("kernel", name or _UNKNOWN_COMMAND)
        if (source := self._sources.get(name)) is None:
            return BOUNDARY, kernel
        return BOUNDARY, Frame("source", os.path.basename(source) or "jit", source), kernel


def _rows(flat: "array[int]", width: int) -> Iterator[tuple[int, ...]]:
    return zip(*[iter(flat)] * width, strict=True)


class Ledger:
    """`start` is when the profile began. Time before that is cut off."""

    def __init__(self, context: records.Context, definitions: Definitions, start: int) -> None:
        self.context = context
        self.exited_at: int | None = None
        self._definitions = definitions
        self._start = start
        self._since = context.time
        self._amounts: Counter[_Key] = Counter()
        self._calls: Counter[_Key] = Counter()
        self._unsized: Counter[_Key] = Counter()
        self._commands: dict[str, int] = {}
        # Flat, since there may be millions. "What" is a kernel's id, or minus a command's number.
        self._spans = array("q")  # start, end, origin, what, work
        self._samples = array("q")  # time, period, kernel, place
        self._summed_runs: Counter[tuple[int, int]] = Counter()  # origin, what

    @property
    def is_empty(self) -> bool:
        return not (self._amounts or self._spans or self._samples)

    def _what(self, kernel: int, command: str) -> int:
        return kernel or -self._commands.setdefault(command, len(self._commands))

    def _count(self, key: _Key, amount: int | None, calls: int = 1) -> None:
        self._calls[key] += calls
        self._amounts[key] += amount or 0
        if amount is None:
            self._unsized[key] += 1

    def _stand_in(self, run: records.Run) -> int:
        before = not self.context.from_start if run.queued is None else run.queued <= self._since
        return _LAUNCHED_BEFORE if before else _UNKNOWN_ORIGIN

    def add(self, event: records.Event) -> None:
        stack = event.stack if event.stack in self._definitions.stacks else _LOST
        match event:
            case records.Launch():
                self._amounts["launches", stack, event.kernel] += 1
            case records.Run():
                start, end = max(event.time, self._start), event.time + event.duration
                origin, what = (
                    stack or self._stand_in(event),
                    self._what(event.kernel, event.command),
                )
                self._spans += array("q", (start, end, origin, what, event.work or 0))
            case records.Pc() if event.period:
                self._samples += array("q", (event.time, event.period, event.kernel, stack))
            case records.Cpu():
                self._amounts["cpu", stack, ""] += event.period
            case records.Wait():
                stack = stack or (_BEGAN_BEFORE if event.time <= self._since else _LOST)
                waited = event.time + event.duration - max(event.time, self._start)
                self._count(("wait", stack, ""), max(waited, 0))
            case records.Copy():
                self._count(("copy", stack, event.direction), event.bytes)
            case records.Alloc():
                self._count(("alloc", stack, ""), event.bytes)
            case records.Sum(of="launch"):
                self._amounts["launches", stack, event.kernel] += event.count
            case records.Sum(of="run"):
                what = self._what(event.kernel, event.label)
                self._summed_runs[stack or _UNKNOWN_ORIGIN, what] += event.amount
            case records.Sum(of="wait" | "copy" | "alloc"):
                self._count((event.of, stack, event.label), event.amount, event.count)

    def _frames(self, stack: int, what: str | None) -> Frames:
        device = () if what is None else self._definitions.device_frames(what)
        return Frame("process", self.context.name), *self._definitions.stacks[stack], *device

    def _leaf_name(self, leaf: int | str) -> str | None:
        if isinstance(leaf, int):
            return self._definitions.kernel_name(leaf)
        return records.copy_label(leaf) if leaf else None

    def _enter_device_time(self, profile: Profile, end: int) -> None:
        kernel_name = self._definitions.kernel_name
        labels = {-number: label for label, number in self._commands.items()}

        def name(what: int) -> str:
            return labels.get(what) or kernel_name(what)

        sums: Counter[tuple[int, str]] = Counter()
        for (origin, what), length in self._summed_runs.items():
            sums[origin, name(what)] += length
        joined = join(
            [Span(a, b, at, name(what), work) for a, b, at, what, work in _rows(self._spans, 5)],
            [Sample(t, p, kernel_name(n), at) for t, p, n, at in _rows(self._samples, 4)],
            _LAUNCHED_BEFORE if self.context.device_time else _UNKNOWN_ORIGIN,
            Sums(sums, (self.exited_at or end) - self._since),
        )
        profile.estimated_device_ns += round(joined.estimated_ns)
        for (origin, kernel), share in joined.shares.items():
            frames = self._frames(origin, kernel)
            parts = apportion(round(share.nanoseconds), share.places or {_LOST: 1})
            for place, amount in parts.items():
                if amount > 0:
                    below = self._definitions.stacks[place] if place else ()
                    profile.weights["device"][frames + below] += amount

    def enter_into(self, profile: Profile, end: int) -> None:
        for counts, into in (
            (self._amounts, profile.weights),
            (self._calls, profile.calls),
            (self._unsized, profile.unsized),
        ):
            for (weight, stack, leaf), count in (+counts).items():
                into[weight][self._frames(stack, self._leaf_name(leaf))] += count
        self._enter_device_time(profile, end)
