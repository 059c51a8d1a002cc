"""The text files in a context's folder."""

import pwd
from collections.abc import Iterator, Sequence

from gpufs.sources.cgroups import Placement, placement
from gpufs.state.context import Context
from gpufs.state.tally import LOSSES
from gpufs.symbols.modules import Module, likeliest
from gpufs.text import decode
from gpufs.tree.formats import Value, keyed, table

CPU_DEVICE = 0

_COUNTERS = (
    *("sync_calls", "sync_wait_ns", "alloc_calls", "alloc_bytes", "free_calls", "copy_calls"),
    *("copy_h2d_bytes", "copy_d2h_bytes", "copy_d2d_bytes", "copy_other_bytes", "unsized_copies"),
)


def device_of(context: Context) -> int | None:
    """Unknown when another driver is loaded too, since the program may be using either."""
    loaded = context.program.loaded
    return CPU_DEVICE if loaded.cpu_drivers and len(loaded.drivers) == 1 else None


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def uid_of(context: Context) -> int:
    return int(context.process.status()["Uid"].split()[1])


def placement_of(context: Context) -> Placement:
    return placement(decode(context.process.read("cgroup")))


def utilisation(context: Context) -> int | None:
    return context.tally.utilisation() if context.timed else None


def status(context: Context) -> bytes:
    uid, loaded = uid_of(context), context.program.loaded
    probes = "on" if context.target and context.counted else "off"
    allocations = "all" if context.all_allocations_seen else "since_attach"
    return keyed(
        {
            "name": context.process.name(),
            "pid": context.pid,
            "ppid": context.process.parent(),
            "uid": uid,
            "user": user_name(uid),
            "apis": ",".join(loaded.apis),
            "drivers": ",".join(image.name for image in loaded.drivers),
            "devices": device_of(context),
            **placement_of(context)._asdict(),
            "python": context.python_version(),
            "driver_counters": "off",
            "probes": "paused" if context.paused else probes,
            "agent": "off",
            "device_time": "driver_events" if context.timed else None,
            "instructions": "timer_samples" if probes == "on" and loaded.cpu_drivers else None,
            "allocations": allocations if probes == "on" else None,
            "profiles": len(context.target.listeners) if context.target else 0,
            "problems": "; ".join(context.problems),
        }
    )


def cmdline(context: Context) -> bytes:
    return context.process.read("cmdline")


def stats(context: Context) -> bytes:
    counts, target = context.tally.counters(), context.target

    def count(name: str) -> int | None:
        return counts[name] if context.counted else None

    return keyed(
        {
            "launches": count("launches"),
            "device_time_ns": count("device_time_ns") if context.timed else None,
            **{name: count(name) for name in _COUNTERS},
            "memory_bytes": context.memory_bytes(),
            "memory_seen_bytes": target.counters.live_bytes if target and context.counted else None,
            "util_percent": utilisation(context),
            "observed_ns": counts["observed_ns"],
            "estimated": 0,
            "lost_events": sum(counts[name] for name in LOSSES),
        }
    )


def _dimensions(sizes: Sequence[int] | None) -> str | None:
    return "x".join(map(str, sizes)) if sizes else None


def _only(modules: Sequence[Module]) -> str | None:
    return modules[0].name if len(modules) == 1 else None


def kernels(context: Context) -> bytes:
    modules = context.modules_by_kernel()
    return table(
        "launches device_ns grid block module name",
        (
            (
                figures.launches if context.counted else None,
                figures.device_ns if context.timed else None,
                _dimensions(figures.grid),
                _dimensions(figures.block),
                _only(likeliest(modules.get(name, ()), figures.block)),
                name,
            )
            for name, figures in context.kernels().items()
        ),
    )


def _map_rows(context: Context) -> Iterator[Sequence[Value]]:
    for module in context.program.loaded.modules.values():
        start, end, *_ = module.image.mapping
        yield f"{start:#x}", f"{end:#x}", end - start, "code", CPU_DEVICE, module.name
    device = device_of(context)
    for handle, size, call in context.allocations():
        if call.addressed and size is not None:
            yield f"{handle:#x}", f"{handle + size:#x}", size, call.kind, device, call.name
        else:
            yield None, None, size, call.kind, device, f"{call.name} {handle:#x}"
    if not context.all_allocations_seen:
        yield None, None, None, "unknown", device, "[allocations made before attach]"


def maps(context: Context) -> bytes:
    return table("start end size_bytes kind device name", _map_rows(context))
