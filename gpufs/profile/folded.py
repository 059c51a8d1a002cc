"""Folded stacks, spelt as FlameGraph and iaprof spell them."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache

from gpufs.records import Frame, Frames
from gpufs.text import printable

_SUFFIXES = {
    "linux": "_[k]",
    **dict.fromkeys(("source", "kernel", "function"), "_[G]"),
    **dict.fromkeys(("instruction", "offset"), "_[g]"),
}


def label(frame: Frame, lines: bool) -> str:
    if lines and frame.address:
        return printable(f"{frame.name.removesuffix(']')}+{frame.address:#x}]")
    if frame.kind != "python":
        return printable(frame.name)
    line = f":{frame.line}" if lines and frame.line else ""
    return printable(f"py::{frame.name}:{os.path.basename(frame.file)}{line}")


def folded_lines(stacks: Mapping[Frames, int], lines: bool) -> Iterator[str]:
    @cache
    def spell(frame: Frame) -> str:
        return label(frame, lines).replace(";", "\\x3b") + _SUFFIXES.get(frame.kind, "")

    merged: Counter[str] = Counter()
    for frames, amount in stacks.items():
        merged[";".join(map(spell, frames))] += amount
    return (f"{stack} {amount}\n" for stack, amount in sorted(merged.items()))
