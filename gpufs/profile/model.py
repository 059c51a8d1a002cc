"""A profile: for each weight, how much of it lies on each stack."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from gpufs import text
from gpufs.records import Context, Frame, Frames

BOUNDARY = Frame("boundary", "-")
LAUNCHED_BEFORE = Frame("note", "[launched before attach]")
# With this much device time from before the attach, the host may well have been waiting for it.
_NOTABLE_BACKLOG = 0.05


@dataclass(frozen=True)
class Weight:
    name: str
    meaning: str
    unit: str
    spell: Callable[[int], str]


WEIGHTS = {
    weight.name: weight
    for weight in (
        Weight("device", "device time", "ns", text.duration),
        Weight("launches", "launches", "count", lambda n: text.counted(n, "launch", "launches")),
        Weight("cpu", "host CPU time", "ns", text.duration),
        Weight("wait", "time waiting for the device", "ns", text.duration),
        Weight("copy", "bytes copied", "bytes", text.size),
        Weight("alloc", "bytes allocated", "bytes", text.size),
    )
}


def _counters() -> defaultdict[str, Counter[Frames]]:
    return defaultdict(Counter)


@dataclass
class Profile:
    weights: defaultdict[str, Counter[Frames]] = field(default_factory=_counters)
    # How many calls lie behind the weights wait, copy and alloc, and how many of them had no size.
    calls: defaultdict[str, Counter[Frames]] = field(default_factory=_counters)
    unsized: defaultdict[str, Counter[Frames]] = field(default_factory=_counters)
    processes: list[Context] = field(default_factory=list)
    duration_ns: int = 0
    estimated_device_ns: int = 0
    device_samples: int = 0
    lost: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def total(self, weight: str) -> int:
        return self.weights[weight].total()

    @property
    def has_device_time(self) -> bool:
        return self.total("device") > 0 or any(each.device_time for each in self.processes)

    def caveats(self, weight: str) -> list[str]:
        """What a reader of this weight's figures must be told."""
        found = [f"lost {count:,} {what}" for what, count in self.lost.items()]
        if weight == "device" and self.estimated_device_ns:
            share = 100 * self.estimated_device_ns / self.total("device")
            found.append(
                f"{share:.1f}% of device time is estimated: launches overlapped, or were not timed one by one"
            )
        if weight == "wait":
            early = sum(
                n for stack, n in self.weights["device"].items() if LAUNCHED_BEFORE in stack
            )
            if early > _NOTABLE_BACKLOG * self.total("device"):
                found.append("a wait that began before the attach may be missing")
        if unsized := self.unsized[weight].total():
            found.append(f"{text.counted(unsized, 'call')} of unknown size had no weight")
        return found

    def merge(self, other: "Profile") -> None:
        for ours, theirs in (
            (self.weights, other.weights),
            (self.calls, other.calls),
            (self.unsized, other.unsized),
        ):
            for weight, stacks in theirs.items():
                ours[weight].update(stacks)
        self.processes += other.processes
        self.duration_ns += other.duration_ns
        self.estimated_device_ns += other.estimated_device_ns
        self.device_samples += other.device_samples
        self.lost.update(other.lost)
        self.notes += other.notes
