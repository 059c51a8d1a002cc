"""The lines of `samples`, and so of recordings. gpuproc(5) describes them for users.

Stored recordings depend on these names. Add fields with defaults, and add types; readers skip
what they do not know. Times are CLOCK_MONOTONIC nanoseconds.
"""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

FORMAT = "gpufs-samples"
VERSION = 1

LARGEST = 1 << 62
Amount = Annotated[int, Meta(ge=0, le=LARGEST)]


class Frame(NamedTuple):
    """`kind` is process, python, native, linux or note on the host, then boundary, then
    source, kernel, function, instruction or offset on the device."""

    kind: str
    name: str
    file: str = ""
    line: int = 0
    address: int = 0  # where a function that has no name starts in its file


Frames = tuple[Frame, ...]  # root first


class Record(Struct, tag_field="type", tag=str.lower, omit_defaults=True, gc=False):
    pass


class Header(Record):
    format: str
    version: int
    time: Amount
    unix_time: float
    host: str
    hz: int


class String(Record):
    id: int
    text: str


class FrameRecord(Record, tag="frame"):
    id: int
    kind: str
    name: int
    file: int = 0
    line: int = 0
    address: int = 0


class Stack(Record):
    id: int
    frames: list[int]


class Kernel(Record):
    """Sent again when more is learnt, and the last one holds."""

    id: int
    name: str
    source: str = ""


class Context(Record):
    """Sent again when it changes."""

    time: Amount
    pid: int
    name: str
    command: str
    apis: list[str]
    device_time: bool
    from_start: bool


class Event(Record):
    """`stack` is 0 where there is none."""

    time: Amount
    pid: int
    tid: int
    stack: int


class Launch(Event):
    kernel: int
    grid: tuple[int, ...]
    block: tuple[int, ...] | None


class Copy(Event):
    direction: str
    bytes: Amount | None


def copy_label(direction: str) -> str:
    """The name under which a copy shows, whether it is weighed by bytes or by device time."""
    return "[memcpy]" if direction == "unknown" else f"[memcpy {direction}]"


class Alloc(Event):
    bytes: Amount | None
    handle: int


class Free(Event):
    bytes: Amount | None
    handle: int


class Wait(Event):
    duration: Amount


class Cpu(Event):
    period: Amount


class Run(Event):
    """The device ran a kernel, or what `command` names. `stack` is where it was queued."""

    duration: Amount
    kernel: int = 0
    command: str = ""
    work: Amount | None = None
    queued: Amount | None = None


class Pc(Event):
    """A sample of the device. `stack` holds its function, instruction and offset. `kernel` is 0
    when the instruction lies outside the kernel's own code."""

    period: Amount
    kernel: int = 0
    module: str = ""
    address: int = 0


class Sum(Event):
    """Events of type `of` that came too fast to be sent one by one, some time before `time`.

    `amount` adds up their bytes or durations. `label` is a run's command or a copy's direction.
    """

    of: str
    count: Amount
    amount: Amount = 0
    kernel: int = 0
    label: str = ""


def as_sum(event: Event) -> Sum | None:
    """None for what cannot be summed: samples, frees, and what has no known size."""
    where = event.time, event.pid, 0, event.stack
    match event:
        case Sum():
            return Sum(*where, event.of, event.count, event.amount, event.kernel, event.label)
        case Launch():
            return Sum(*where, "launch", 1, kernel=event.kernel)
        case Run():
            return Sum(*where, "run", 1, event.duration, event.kernel, event.command)
        case Wait():
            return Sum(*where, "wait", 1, event.duration)
        case Copy() if event.bytes is not None:
            return Sum(*where, "copy", 1, event.bytes, label=event.direction)
        case Alloc() if event.bytes is not None:
            return Sum(*where, "alloc", 1, event.bytes)
    return None


class Lost(Record):
    pid: int
    what: str
    count: Amount


class Note(Record):
    pid: int
    text: str


class Module(Record):
    pid: int
    name: str
    data: bytes


class Source(Record):
    pid: int
    path: str
    text: str


class Exit(Record):
    time: Amount
    pid: int


class Tick(Record):
    time: Amount


class End(Record):
    time: Amount
