"""Builds a profile from the lines of `samples`."""

import msgspec

from gpufs import records
from gpufs.errors import GpufsError
from gpufs.profile.ledger import Definitions, Ledger
from gpufs.profile.model import Profile
from gpufs.records import Frame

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
        self._definitions = Definitions()
        self._current: dict[int, Ledger] = {}
        self._ledgers: list[Ledger] = []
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
            self._event(record)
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
                self._definitions.stacks[record.id] = tuple(
                    self._frames[each] for each in record.frames
                )
            case records.Kernel():
                self._definitions.kernels[record.id] = record
            case records.Context():
                ledger = self._current.get(record.pid)
                if not ledger or ledger.exited_at is not None:
                    ledger = self._current[record.pid] = Ledger(record, self._definitions, start)
                    self._ledgers.append(ledger)
                ledger.context = record
            case records.Exit():
                self._current[record.pid].exited_at = record.time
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

    def _event(self, event: records.Event) -> None:
        self._current[event.pid].add(event)
        self._latest = max(self._latest, event.time)
        match event:
            case records.Launch():
                self.launches += 1
            case records.Sum(of="launch"):
                self.launches += event.count
            case records.Pc():
                self._profile.device_samples += 1

    def finish(self) -> Profile:
        """A last line that was cut short is left out."""
        if self._rest.rstrip().endswith(b"}"):
            self.feed(b"\n")
        if not self._header:
            raise self.not_a_recording()
        for ledger in self._ledgers:
            ledger.enter_into(self._profile, self._latest)
        # A child that only forked on its way to an exec is no part of the story.
        active = [ledger for ledger in self._ledgers if not ledger.is_empty]
        self._profile.processes = [ledger.context for ledger in active or self._ledgers]
        self._profile.duration_ns = self._latest - self._header.time
        return self._profile
