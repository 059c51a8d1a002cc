"""The text files at the top of the tree and under `devices`."""

import mmap
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from gpufs.sources import cpu
from gpufs.state.context import Context
from gpufs.state.machine import Machine
from gpufs.tree import context_files
from gpufs.tree.access import Caller
from gpufs.tree.context_files import CPU_DEVICE
from gpufs.tree.formats import Value, keyed, table

TREE_VERSION = 1


def visible(machine: Machine, caller: Caller) -> list[Context]:
    return [context for context in machine.contexts() if caller.may_see(context.process)]


def version(machine: Machine, caller: Caller) -> bytes:
    return f"{TREE_VERSION}\n".encode()


def daemon(machine: Machine, caller: Caller) -> bytes:
    engine, problem = machine.engine, machine.capture_problem
    with open("/proc/self/statm") as sizes:
        resident = int(sizes.read().split()[1]) * mmap.PAGESIZE
    return keyed(
        {
            "pid": os.getpid(),
            "uid": os.geteuid(),
            "sees": "all" if os.geteuid() == 0 else "own_user",
            "discovery": machine.discovery.method if machine.discovery else None,
            "capture": "on" if engine else "off",
            "capture_problem": problem.cause if problem else None,
            "capture_fix": problem.fix if problem else None,
            "probes": ("uprobe_multi" if engine.bpf.multi else "perf_event") if engine else None,
            "streams": len(machine.subscribers),
            "uptime_ns": time.monotonic_ns() - machine.started,
            "cpu_ns": time.process_time_ns(),
            "memory_bytes": resident,
            "lost_events": machine.lost_events(),
            "internal_errors": machine.failures + (engine.failed_records if engine else 0),
        }
    )


def _context_rows(contexts: list[Context]) -> Iterator[Sequence[Value]]:
    for context in contexts:
        with suppress(OSError):  # it has just exited
            container = context_files.placement_of(context).container
            yield (
                context.pid,
                context_files.user_name(context_files.uid_of(context)),
                context_files.device_of(context),
                ",".join(context.program.loaded.apis),
                context.memory_bytes(),
                context_files.utilisation(context),
                context.tally.counters()["launches"] if context.counted else None,
                container and container[:12],
                context.process.command() or f"[{context.process.name()}]",
            )


def contexts(machine: Machine, caller: Caller) -> bytes:
    return table(
        "pid user device api memory_bytes util_percent launches container command",
        _context_rows(visible(machine, caller)),
    )


def cpu_info(machine: Machine, caller: Caller) -> bytes:
    return keyed({"index": CPU_DEVICE, **cpu.describe()})


def _total(values: list[int | None]) -> int | None:
    return None if None in values else sum(filter(None, values))


def cpu_stats(machine: Machine, caller: Caller) -> bytes:
    users = [each for each in machine.contexts() if each.program.loaded.cpu_drivers]
    busy = _total([context_files.utilisation(context) for context in users])
    return keyed(
        {
            "contexts": len(users),
            "memory_used_bytes": _total([context.memory_bytes() for context in users]),
            "util_percent": None if busy is None else min(busy, 100),
            "estimated": len(users) > 1,  # their busy times are added, and may overlap
        }
    )
