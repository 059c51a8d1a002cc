"""Joins a CPU device's samples to the commands that it ran.

A command's time is measured. Samples only divide that time among instructions, because their
number also depends on how many cores the command kept busy.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, TypeVar

Key = TypeVar("Key", bound=Hashable)


class Span(NamedTuple):
    start: int
    end: int
    origin: int  # a stack's id
    what: str  # the kernel or command; empty if unknown
    work: int  # 0 if unknown


class Sample(NamedTuple):
    time: int
    period: int
    kernel: str  # empty outside kernels' own code
    place: int  # the id of its function, instruction and offset


class Sums(NamedTuple):
    """Commands whose own times were not kept."""

    durations: Mapping[tuple[int, str], int]  # by origin and what
    window: int  # for how long the process was profiled


NO_SUMS = Sums({}, 0)


@dataclass
class Share:
    """What one origin spent on one kernel or command."""

    nanoseconds: float = 0
    places: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))


@dataclass
class Joined:
    shares: defaultdict[tuple[int, str], Share] = field(default_factory=lambda: defaultdict(Share))
    estimated_ns: float = 0


def apportion(total: int, parts: Mapping[Key, float]) -> dict[Key, int]:
    """Whole numbers in proportion to the parts, which add up to exactly the total."""
    whole, so_far, given, found = sum(parts.values()) or 1, 0.0, 0, {}
    for position, (key, part) in enumerate(parts.items(), 1):
        so_far += part
        due = total if position == len(parts) else min(round(total * so_far / whole), total)
        found[key], given = due - given, due
    return found


def _by_work(spans: Sequence[Span]) -> Iterator[tuple[Span, float]]:
    sizes = [span.work for span in spans] if all(span.work for span in spans) else [1] * len(spans)
    total = sum(sizes)
    return ((span, size / total) for span, size in zip(spans, sizes, strict=True))


def _stretches(spans: Sequence[Span]) -> Iterator[tuple[int, int, list[Span]]]:
    """Cuts time wherever a span starts or ends. `spans` is sorted."""
    edges = sorted({edge for span in spans for edge in span[:2]})
    active: list[Span] = []
    upcoming = 0
    for start, end in pairwise(edges):
        while upcoming < len(spans) and spans[upcoming].start <= start:
            active.append(spans[upcoming])
            upcoming += 1
        if active := [span for span in active if span.end > start]:
            yield start, end, active


def _candidates(sample: Sample, active: Sequence[Span]) -> Sequence[Span]:
    return [span for span in active if span.what == sample.kernel] or active


def _share_stretch(
    joined: Joined, length: int, active: Sequence[Span], samples: Sequence[Sample]
) -> None:
    """Samples tell different kernels apart. Beyond that, only work size can."""
    sampled: defaultdict[Span, float] = defaultdict(float)
    for sample in samples:
        for span, part in _by_work(_candidates(sample, active)):
            joined.shares[span.origin, span.what].places[sample.place] += part * sample.period
            sampled[span] += part * sample.period
    total = sum(sampled.values())
    parts = [(span, each / total) for span, each in sampled.items()] if total else _by_work(active)
    for span, part in parts:
        joined.shares[span.origin, span.what].nanoseconds += part * length
    if len(active) > 1:
        joined.estimated_ns += length


def _share_strays(joined: Joined, samples: Sequence[Sample], origin: int) -> None:
    """Samples in a kernel whose start was not seen. Those of several cores count once."""
    previous = None
    for sample in samples:
        if not sample.kernel:
            continue
        length = sample.period if previous is None else min(sample.period, sample.time - previous)
        share = joined.shares[origin, sample.kernel]
        share.nanoseconds += length
        share.places[sample.place] += sample.period
        joined.estimated_ns += length
        previous = sample.time


def _share_sums(joined: Joined, sums: Sums, samples: Sequence[Sample]) -> None:
    """Any sample that fell in no span may be theirs. They may have overlapped too, so they are
    scaled to fit in the time that the spans leave."""
    room = max(sums.window - sum(share.nanoseconds for share in joined.shares.values()), 0)
    scale = min(room / (sum(sums.durations.values()) or 1), 1)
    places: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for sample in samples:
        places[sample.kernel][sample.place] += 1
    for (origin, what), duration in sums.durations.items():
        length = duration * scale
        share = joined.shares[origin, what]
        share.nanoseconds += length
        joined.estimated_ns += length
        seen = places[what] if what else Counter()
        total = seen.total()
        for place, count in seen.items():
            share.places[place] += length * count / total


def join(
    spans: list[Span],
    samples: list[Sample],
    stray_origin: int,
    sums: Sums = NO_SUMS,
) -> Joined:
    """For one process. Time in which several commands ran is shared, so it counts once."""
    samples = sorted(samples)
    times = [sample.time for sample in samples]

    def between(start: int, end: int) -> list[Sample]:
        return samples[bisect_left(times, start) : bisect_left(times, end)]

    def named(span: Span) -> Span:
        seen = Counter(each.kernel for each in between(span.start, span.end) if each.kernel)
        return span._replace(what=seen.most_common(1)[0][0]) if seen else span

    joined, strays, covered = Joined(), [], 0
    for start, end, active in _stretches(sorted(s if s.what else named(s) for s in spans)):
        first, last = bisect_left(times, start, covered), bisect_left(times, end, covered)
        strays += samples[covered:first]
        _share_stretch(joined, end - start, active, samples[first:last])
        covered = last
    strays += samples[covered:]
    summed = {what for _, what in sums.durations}
    _share_sums(joined, sums, strays)
    _share_strays(joined, [each for each in strays if each.kernel not in summed], stray_origin)
    return joined
