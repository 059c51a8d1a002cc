"""Builds a profile from the lines of `samples`."""

import os
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from gpufs import records
from gpufs.errors import GpufsError
from gpufs.profile.device_time import Sample, Span, Sums, apportion, join
from gpufs.profile.model import BOUNDARY, LAUNCHED_BEFORE, Profile
from gpufs.records import Frame, Frames

# Stand in for the id of a stack that the stream could not give.
_LOST, _LAUNCHED_BEFORE, _BEGAN_BEFORE, _UNKNOWN_ORIGIN = 0, -1, -2, -3
_STAND_INS = {
    _LOST: "[stack lost]",
    _LAUNCHED_BEFORE: LAUNCHED_BEFORE.name,
    _BEGAN_BEFORE: "[began before attach]",
    _UNKNOWN_ORIGIN: "[unknown origin]",
}
_UNKNOWN_COMMAND = "[unknown command]"
_DAMAGED = "lines (they were damaged)"
_LONGEST_LINE = 64 << 20

_decode = msgspec.json.Decoder(
    records.Header
    | records.String
    | records.FrameRecord
    | records.Stack
    | records.Kernel
    | records.Context
    | records.Launch
    | records.Copy
    | records.Alloc
    | records.Wait
    | records.Cpu
    | records.Run
    | records.Pc
    | records.Sum
    | records.Lost
    | records.Note
    | records.Exit
    | records.Tick
    | records.End
).decode


class _Typed(msgspec.Struct):
    type: str


class _Versioned(msgspec.Struct):
    version: int


def _is_of_no_use(line: bytes, error: Exception) -> bool:
    """Whether it is a sound record of a type that a profile does not need, or of a later release."""
    try:
        msgspec.json.decode(line, type=_Typed)
    except (ValueError, msgspec.MsgspecError, RecursionError):
        return False
    return str(error).endswith("`$.type`")


@dataclass
class _Process:
    context: records.Context
    since: int
    # Keyed by weight, stack, and the kernel's id or the copy's direction.
    amounts: Counter[tuple[str, int, int | str]] = field(default_factory=Counter)
    calls: Counter[tuple[str, int, int | str]] = field(default_factory=Counter)
    unsized: Counter[tuple[str, int, int | str]] = field(default_factory=Counter)
    # Flat, since there may be millions: start, end, origin, kernel or -command, work.
    spans: "array[int]" = field(default_factory=lambda: array("q"))
    samples: "array[int]" = field(default_factory=lambda: array("q"))  # time, period, kernel, place
    summed_runs: Counter[tuple[int, int]] = field(default_factory=Counter)  # origin, what
    until: int | None = None  # when it exited


def _rows(flat: "array[int]", width: int) -> Iterator[tuple[int, ...]]:
    return zip(*[iter(flat)] * width, strict=True)


class Builder:
    """Takes the stream in pieces cut anywhere. `name` is for messages."""

    def __init__(self, name: str) -> None:
        self.ended = False
        self.launches = 0
        self.exited: list[int] = []
        self._name = name
        self._rest = b""
        self._header: records.Header | None = None
        self._latest = 0
        self._strings = {0: ""}
        self._frames: dict[int, Frame] = {}
        self._stacks: dict[int, Frames] = {n: (Frame("note", t),) for n, t in _STAND_INS.items()}
        self._kernels: dict[int, records.Kernel] = {}
        self._commands: dict[str, int] = {}
        self._current: dict[int, _Process] = {}
        self._processes: list[_Process] = []
        self._profile = Profile()

    @property
    def has_begun(self) -> bool:
        return self._header is not None

    @property
    def device_samples(self) -> int:
        return self._profile.device_samples

    def not_a_recording(self) -> GpufsError:
        return GpufsError(
            f"{self._name} is not a gpufs recording", "Make one with `gprofile -p PID -o FILE`."
        )

    def feed(self, data: bytes) -> None:
        *lines, self._rest = (self._rest + data).split(b"\n")
        if len(self._rest) > _LONGEST_LINE:
            raise self.not_a_recording()
        for line in lines:
            if not self._header:
                self._begin(line.removeprefix(b"\xef\xbb\xbf"))
                continue
            try:
                self._take(_decode(line), self._header.time)
            except (
                ValueError,
                LookupError,
                OverflowError,
                RecursionError,
                msgspec.MsgspecError,
            ) as error:
                if line.strip() and not _is_of_no_use(line, error):
                    self._profile.lost[_DAMAGED] += 1

    def _begin(self, line: bytes) -> None:
        if not line.strip():
            return
        if records.FORMAT.encode() not in line:
            raise self.not_a_recording()
        try:
            if (version := msgspec.json.decode(line, type=_Versioned).version) != records.VERSION:
                raise GpufsError(
                    f"{self._name} has format version {version}, which this gpufs does not know",
                    "Upgrade gpufs.",
                )
            self._header = msgspec.json.decode(line, type=records.Header)
        except (ValueError, RecursionError, msgspec.MsgspecError) as error:
            raise GpufsError(
                f"the header line of {self._name} is damaged ({error})",
                "Use the file as gpufs wrote it, with one JSON object a line.",
            ) from None
        self._latest = self._header.time

    def _take(self, record: records.Record, start: int) -> None:
        if isinstance(record, records.Event):
            self._event(record, self._current[record.pid], start)
            return
        match record:
            case records.String():
                self._strings[record.id] = record.text
            case records.FrameRecord():
                name, file = self._strings[record.name], self._strings[record.file]
                self._frames[record.id] = Frame(
                    record.kind, name, file, record.line, record.address
                )
            case records.Stack():
                self._stacks[record.id] = tuple(self._frames[each] for each in record.frames)
            case records.Kernel():
                self._kernels[record.id] = record
            case records.Context():
                process = self._current.get(record.pid)
                if not process or process.until is not None:
                    process = self._current[record.pid] = _Process(record, record.time)
                    self._processes.append(process)
                process.context = record
            case records.Exit():
                self._current[record.pid].until = record.time
                self.exited.append(record.pid)
            case records.Lost():
                self._profile.lost[record.what] += record.count
            case records.Note():
                self._profile.notes.append(f"PID {record.pid}: {record.text}")
            case records.Tick() | records.End():
                self._latest = max(self._latest, record.time)
                self.ended = isinstance(record, records.End)
            case records.Header():
                raise GpufsError(
                    f"{self._name} holds several recordings end to end",
                    "Name each one's file as a source of its own.",
                )

    def _event(self, event: records.Event, process: _Process, start: int) -> None:
        stack = event.stack if event.stack in self._stacks else _LOST
        self._latest = max(self._latest, event.time)
        match event:
            case records.Launch():
                self.launches += 1
                process.amounts["launches", stack, event.kernel] += 1
            case records.Run():
                if not stack:
                    before = (
                        not process.context.from_start
                        if event.queued is None
                        else event.queued <= process.since
                    )
                    stack = _LAUNCHED_BEFORE if before else _UNKNOWN_ORIGIN
                what = self._what(event.kernel, event.command)
                end, work = event.time + event.duration, event.work or 0
                process.spans += array("q", (max(event.time, start), end, stack, what, work))
            case records.Pc():
                self._profile.device_samples += 1
                process.samples += array("q", (event.time, event.period, event.kernel, event.stack))
            case records.Cpu():
                process.amounts["cpu", stack, ""] += event.period
            case records.Wait():
                stack = stack or (_BEGAN_BEFORE if event.time <= process.since else _LOST)
                waited = event.time + event.duration - max(event.time, start)
                self._count(process, ("wait", stack, ""), max(waited, 0))
            case records.Copy():
                self._count(process, ("copy", stack, event.direction), event.bytes)
            case records.Alloc():
                self._count(process, ("alloc", stack, ""), event.bytes)

            case records.Sum(of="launch"):
                self.launches += event.count
                process.amounts["launches", stack, event.kernel] += event.count
            case records.Sum(of="run"):
                what = self._what(event.kernel, event.label)
                process.summed_runs[stack or _UNKNOWN_ORIGIN, what] += event.amount
            case records.Sum(of="wait" | "copy" | "alloc"):
                self._count(process, (event.of, stack, event.label), event.amount, event.count)

    def _what(self, kernel: int, command: str) -> int:
        return kernel or -self._commands.setdefault(command, len(self._commands))

    @staticmethod
    def _count(
        process: _Process, key: tuple[str, int, str], amount: int | None, calls: int = 1
    ) -> None:
        process.calls[key] += calls
        process.amounts[key] += amount or 0
        if amount is None:
            process.unsized[key] += 1

    def _kernel_name(self, number: int) -> str:
        return self._kernels[number].name if number in self._kernels else ""

    def _device_frames(self, name: str, sources: dict[str, str]) -> Frames:
        """Only a kernel has a source. A command's label stands alone."""
        kernel = Frame("kernel", name or _UNKNOWN_COMMAND)
        if name not in sources:
            return BOUNDARY, kernel
        return (
            BOUNDARY,
            Frame("source", os.path.basename(sources[name]) or "jit", sources[name]),
            kernel,
        )

    def _add_host_side(self, process: _Process, sources: dict[str, str]) -> None:
        root = Frame("process", process.context.name)
        for counts, into in (
            (process.amounts, self._profile.weights),
            (process.calls, self._profile.calls),
            (process.unsized, self._profile.unsized),
        ):
            for (weight, stack, leaf), count in counts.items():
                frames = root, *self._stacks[stack]
                if isinstance(leaf, int):
                    frames += self._device_frames(self._kernel_name(leaf), sources)
                elif leaf:
                    label = "[memcpy]" if leaf == "unknown" else f"[memcpy {leaf}]"
                    frames += self._device_frames(label, sources)
                if count > 0:
                    into[weight][frames] += count

    def _add_device_time(self, process: _Process, sources: dict[str, str]) -> None:
        names = {-number: label for label, number in self._commands.items()}
        names |= {number: kernel.name for number, kernel in self._kernels.items()}
        sums: Counter[tuple[int, str]] = Counter()
        for (origin, number), length in process.summed_runs.items():
            sums[origin, names.get(number, "")] += length
        joined = join(
            [
                Span(a, b, at, names.get(n, ""), work)
                for a, b, at, n, work in _rows(process.spans, 5)
            ],
            [
                Sample(t, p, self._kernel_name(n), at)
                for t, p, n, at in _rows(process.samples, 4)
                if p > 0
            ],
            _LAUNCHED_BEFORE if process.context.device_time else _UNKNOWN_ORIGIN,
            Sums(sums, (process.until or self._latest) - process.since),
        )
        self._profile.estimated_device_ns += round(joined.estimated_ns)
        root = Frame("process", process.context.name)
        for (origin, what), share in joined.shares.items():
            frames = root, *self._stacks[origin], *self._device_frames(what, sources)
            parts = apportion(round(share.nanoseconds), share.places or {_LOST: 1})
            for place, amount in parts.items():
                if amount > 0:
                    below = self._stacks.get(place, ()) if place else ()
                    self._profile.weights["device"][frames + below] += amount

    def finish(self) -> Profile:
        """A last line that was cut short is left out."""
        if self._rest.rstrip().endswith(b"}"):
            self.feed(b"\n")
        if not self._header:
            raise self.not_a_recording()
        sources: defaultdict[str, str] = defaultdict(str)
        for kernel in self._kernels.values():
            sources[kernel.name] = kernel.source or sources[kernel.name]
        for process in self._processes:
            self._add_host_side(process, sources)
            self._add_device_time(process, sources)
        # A child that only forked on its way to an exec is no part of the story.
        active = [each for each in self._processes if each.amounts or each.spans or each.samples]
        self._profile.processes = [each.context for each in active or self._processes]
        self._profile.duration_ns = self._latest - self._header.time
        return self._profile
