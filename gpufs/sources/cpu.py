"""The CPU, for drivers that use it as their device."""

import os


def _field(path: str, key: str) -> str | None:
    with open(path, errors="replace") as file:
        for line in file:
            name, _, value = line.partition(":")
            if name.strip() == key:
                return value.strip()
    return None


def describe() -> dict[str, str | int | None]:
    memory = _field("/proc/meminfo", "MemTotal")
    return {
        "kind": "cpu",
        "name": _field("/proc/cpuinfo", "model name"),
        "vendor": _field("/proc/cpuinfo", "vendor_id"),
        "compute_units": os.cpu_count(),
        "memory_total_bytes": int(memory.split()[0]) * 1024 if memory else None,
    }
