"""Writes one stream's lines, defining each string, frame, stack and kernel before its first use."""

import threading
from collections import Counter
from collections.abc import Hashable

import msgspec

from gpufs import records
from gpufs.capture.events import Observation
from gpufs.capture.kernels import Kernel
from gpufs.capture.stacks import Stack
from gpufs.records import Frame
from gpufs.symbols.kallsyms import HIDDEN
from gpufs.symbols.modules import Module
from gpufs.text import well_formed

# What a reader may leave unread before its events are summed, or else dropped.
BUFFER_BYTES = 64 << 20
_MAX_SUMS = 32768

_encode_into = msgspec.json.Encoder().encode_into


class Encoder:
    """Safe to use from any thread."""

    def __init__(self, *, linux_frames: bool) -> None:
        self._linux_frames = linux_frames
        self._lock = threading.RLock()
        self._buffer = bytearray()
        self._strings = {"": 0}
        self._frames: dict[Frame, int] = {}
        self._stacks: set[int] = set()
        self._kernels: set[int] = set()
        self._mentioned: set[tuple[int, Module | str]] = set()
        self._newly_mentioned: list[tuple[int, Module | str]] = []
        self._dropped: Counter[int] = Counter()
        self._sums: dict[Hashable, tuple[records.Sum, Observation]] = {}

    def __len__(self) -> int:
        return len(self._buffer)

    def put(self, record: records.Record) -> None:
        with self._lock:
            _encode_into(record, self._buffer, -1)
            self._buffer += b"\n"

    def take(self, size: int) -> bytes:
        with self._lock:
            data = bytes(self._buffer[:size])
            del self._buffer[:size]
        return data

    def take_dropped(self) -> Counter[int]:
        """The events that did not fit since the last call, by PID."""
        with self._lock:
            dropped, self._dropped = self._dropped, Counter()
        return dropped

    def take_mentioned(self) -> list[tuple[int, Module | str]]:
        """The code objects and source paths first named since the last call, with their PIDs."""
        with self._lock:
            mentioned, self._newly_mentioned = self._newly_mentioned, []
        return mentioned

    def _mention(self, pid: int, what: Module | str) -> None:
        if (pid, what) not in self._mentioned:
            self._mentioned.add((pid, what))
            self._newly_mentioned.append((pid, what))

    def _string(self, text: str) -> int:
        if text not in self._strings:
            self._strings[text] = len(self._strings)
            self.put(records.String(self._strings[text], well_formed(text)))
        return self._strings[text]

    def _frame(self, frame: Frame, pid: int) -> int:
        if frame not in self._frames:
            number = self._frames[frame] = len(self._frames) + 1
            name, file = self._string(frame.name), self._string(frame.file)
            self.put(records.FrameRecord(number, frame.kind, name, file, frame.line, frame.address))
            if frame.line:
                self._mention(pid, frame.file)
        return self._frames[frame]

    def _define_stack(self, stack: Stack, pid: int) -> None:
        frames = stack.frames
        if not self._linux_frames and frames and frames[-1].kind == "linux":
            frames = (*(each for each in frames if each.kind != "linux"), Frame("linux", HIDDEN))
        self._stacks.add(stack.id)
        self.put(records.Stack(stack.id, [self._frame(frame, pid) for frame in frames]))

    def _define_kernel(self, kernel: Kernel) -> None:
        self._kernels.add(kernel.id)
        self.put(records.Kernel(kernel.id, well_formed(kernel.name), well_formed(kernel.source)))

    def kernel_changed(self, kernel: Kernel) -> None:
        with self._lock:
            if kernel.id in self._kernels:
                self._define_kernel(kernel)

    def _write(self, observation: Observation) -> None:
        event, stack, kernel, module = observation
        if stack and stack.id not in self._stacks:
            self._define_stack(stack, event.pid)
        if kernel and kernel.id not in self._kernels:
            self._define_kernel(kernel)
        if module:
            self._mention(event.pid, module)
        self.put(event)

    def _set_aside(self, observation: Observation) -> None:
        new = records.as_sum(observation.event)
        key = new and (new.pid, new.stack, new.of, new.kernel, new.label)
        if new and key in self._sums:
            total = self._sums[key][0]
            total.time = new.time
            total.count += new.count
            total.amount += new.amount
        elif new and len(self._sums) < _MAX_SUMS:
            self._sums[key] = new, observation
        else:
            self._dropped[observation.event.pid] += new.count if new else 1

    def write_sums(self) -> None:
        with self._lock:
            for total, first in self._sums.values():
                self._write(first._replace(event=total))
            self._sums.clear()

    def observe(self, observation: Observation) -> None:
        with self._lock:
            if len(self._buffer) > BUFFER_BYTES:
                self._set_aside(observation)
            else:
                self._write(observation)
