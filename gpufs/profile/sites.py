"""Picks, from a whole stack, the place that its author would recognise."""

import os
import re

from gpufs.profile.folded import label
from gpufs.records import Frame, Frames

_NOT_THE_AUTHORS = re.compile(r"/(site|dist)-packages/|/lib/python3[.\d]*/|^<(?!string>|stdin>)")
_SHARED_LIBRARY = re.compile(r"\.so(\.|$)")
# One helper often makes every launch, so its caller is needed to tell sites apart.
_DEPTH = 2


def _spell(frame: Frame) -> str:
    if frame.kind != "python":
        return label(frame, lines=True)
    line = f":{frame.line}" if frame.line else ""
    return f"{frame.name} ({os.path.basename(frame.file)}{line})"


def site_of(frames: Frames) -> str:
    """The innermost frames of the program's own code, and failing that of any code."""
    python = [frame for frame in frames if frame.kind == "python"]
    native = [frame for frame in frames if frame.kind == "native" and frame.file]
    chosen = (
        [frame for frame in python if not _NOT_THE_AUTHORS.search(frame.file)]
        or python
        or [f for f in native if not _SHARED_LIBRARY.search(f.file) and f.name != "_start"]
        or native
        or [frame for frame in frames if frame.kind == "note"]
    )
    return " < ".join(_spell(frame) for frame in reversed(chosen[-_DEPTH:]))


def call_of(frames: Frames) -> str:
    """The API function that the stack ends in."""
    return next((f.name for f in reversed(frames) if f.kind == "native" and not f.file), "")


def kernel_of(frames: Frames) -> str:
    return next((frame.name for frame in frames if frame.kind == "kernel"), "")
