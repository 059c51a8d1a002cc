"""The text report, in the manner of gprof."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from tabulate import tabulate

from gpufs import text
from gpufs.profile.model import WEIGHTS, Profile
from gpufs.profile.sites import call_of, kernel_of, site_of
from gpufs.records import Frames
from gpufs.text import UNKNOWN, printable

_LISTED_PROCESSES = 8

Labels = tuple[str, ...]
Grouping = Callable[[Frames], Labels]


def _group(stacks: Mapping[Frames, int], by: Grouping) -> Counter[Labels]:
    grouped: Counter[Labels] = Counter()
    for frames, amount in stacks.items():
        grouped[by(frames)] += amount
    return grouped


def _section(
    title: str, figures: Labels, names: Labels, rows: Sequence[Labels], most: int
) -> Iterator[str]:
    yield ""
    if not rows:
        yield f"{title}: none"
        return
    yield f"{title}:"
    yield tabulate(
        [[printable(cell) or UNKNOWN for cell in row] for row in rows[:most]],
        headers=(*figures, *names),
        tablefmt="plain",
        disable_numparse=True,
        colalign=("right",) * len(figures) + ("left",) * len(names),
    )
    if len(rows) > most:
        yield f"and {len(rows) - most:,} more; --top shows them"


def _work(profile: Profile, title: str, names: Labels, by: Grouping, most: int) -> Iterator[str]:
    times = _group(profile.weights["device"], by)
    launches = _group(profile.weights["launches"], by)
    total, timed, so_far, rows = times.total(), profile.has_device_time, 0, []
    for key in sorted({*times, *launches}, key=lambda k: (-times[k], -launches[k], k)):
        spent, count = times[key], launches[key]
        so_far += spent
        rows.append(
            (
                f"{100 * spent / total:.1f}" if total else "",
                f"{100 * so_far / total:.1f}" if total else "",
                text.duration(spent) if timed else "",
                f"{count:,}" if count else "",
                text.duration(spent / count) if timed and count else "",
                *key,
            )
        )
    return _section(title, ("%time", "cumul%", "device", "launches", "each"), names, rows, most)


def _calls(profile: Profile, title: str, weight: str, most: int) -> Iterator[str]:
    def by(frames: Frames) -> Labels:
        return kernel_of(frames) or call_of(frames), site_of(frames)

    amounts, calls = _group(profile.weights[weight], by), _group(profile.calls[weight], by)
    unsized, spell = _group(profile.unsized[weight], by), WEIGHTS[weight].spell
    rows = [
        ("" if unsized[key] == calls[key] else spell(amounts[key]), f"{calls[key]:,}", *key)
        for key in sorted(calls, key=lambda k: (-amounts[k], k))
    ]
    figure = "time" if WEIGHTS[weight].unit == "ns" else "bytes"
    return _section(title, (figure, "calls"), ("what", "site"), rows, most)


def _summary(profile: Profile) -> Iterator[str]:
    processes = text.counted(len(profile.processes), "process", "processes")
    yield f"Profile of {processes} over {text.duration(profile.duration_ns)}"
    for process in profile.processes[:_LISTED_PROCESSES]:
        yield printable(f"  PID {process.pid} ({','.join(process.apis)}): {process.command}")
    if len(profile.processes) > _LISTED_PROCESSES:
        yield f"  and {len(profile.processes) - _LISTED_PROCESSES:,} more"
    device = text.duration(profile.total("device")) if profile.has_device_time else UNKNOWN
    yield (
        f"Device time {device}, {WEIGHTS['launches'].spell(profile.total('launches'))},"
        f" {text.counted(profile.device_samples, 'instruction sample')}"
    )


def report_lines(profile: Profile, most: int) -> Iterator[str]:
    caveats = dict.fromkeys(each for weight in WEIGHTS for each in profile.caveats(weight))
    lines = [
        *_summary(profile),
        *_work(profile, "Kernels", ("name",), lambda f: (kernel_of(f),), most),
        *_work(
            profile, "Launch sites", ("kernel", "site"), lambda f: (kernel_of(f), site_of(f)), most
        ),
        *_calls(profile, "Copies", "copy", most),
        *_calls(profile, "Waits", "wait", most),
        *_calls(profile, "Allocations", "alloc", most),
        "",
        "Lost and estimated:" if caveats else "Lost: nothing",
        *(f"  {printable(caveat)}" for caveat in caveats),
    ]
    return (line + "\n" for line in lines)
