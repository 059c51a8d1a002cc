"""Turns BPF's stack records into named frames."""

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from gpufs.capture import abi
from gpufs.capture.abi import StackFlags
from gpufs.capture.calls import NUMBERED
from gpufs.capture.rules import Rules, rule_in
from gpufs.records import Frame, Frames
from gpufs.symbols import unwind
from gpufs.symbols.cpython.code import PythonCode
from gpufs.symbols.kallsyms import Kallsyms
from gpufs.symbols.memory import Snapshot
from gpufs.symbols.space import Image

TRUNCATED = Frame("note", "[truncated]")
_PYTHON_CUT = Frame("note", "[more Python frames]")
_REMEMBERED = 100_000

_ids = itertools.count(1)
kallsyms = lru_cache(maxsize=1)(Kallsyms)


@dataclass(frozen=True, eq=False)
class Stack:
    frames: Frames
    id: int = field(default_factory=lambda: next(_ids))


class NativeFrame(NamedTuple):
    frame: Frame
    address: int
    cfa: int


class PythonRun(NamedTuple):
    """The Python frames that one call of the interpreter runs, leaf first."""

    frames: list[Frame]
    anchor: int | None  # an address in that call's part of the native stack


def _native_frame(image: Image, address: int) -> Frame:
    if name := image.function(address):
        return Frame("native", name, image.mapping.path)
    start = image.elf and image.elf.function_start(address - image.bias)
    library = f"[{image.name.strip('[]') or 'anonymous'}]"
    return Frame("native", library, image.mapping.path, address=start or 0)


def interleave(
    native: Sequence[NativeFrame], runs: Sequence[PythonRun], is_evaluating: Callable[[int], bool]
) -> Iterator[Frame]:
    """Leaf first. Python frames beyond the end of a truncated native stack come last."""
    waiting = list(reversed(runs))
    for frame, address, cfa in native:
        while waiting and (anchor := waiting[-1].anchor) is not None and anchor < cfa:
            yield from waiting.pop().frames
        if waiting and waiting[-1].anchor is None and is_evaluating(address):
            yield from waiting.pop().frames
        yield frame
    for run in reversed(waiting):
        yield from run.frames


class Stacks:
    """The stacks of one process, for as long as it is being profiled."""

    def __init__(
        self, find: Callable[[int], Image | None], rules: Rules, python: PythonCode | None
    ) -> None:
        self.python = python
        self._find = find
        self._rules = rules
        self._by_id: dict[int, Stack] = {}
        self._earlier: dict[int, Stack] = {}
        self._interned: dict[Frames, Stack] = {}
        self._named: dict[tuple[Image, int], Frame] = {}

    def get(self, stack_id: int) -> Stack | None:
        return self._by_id.get(stack_id) or self._earlier.get(stack_id)

    def intern(self, frames: Frames) -> Stack:
        if not (stack := self._interned.get(frames)):
            stack = self._interned[frames] = Stack(frames)
        return stack

    def make_room(self) -> bool:
        """Forgets the oldest stacks if there are many. BPF must then send each one anew."""
        if len(self._by_id) < _REMEMBERED:
            return False
        self._earlier, self._by_id, self._interned, self._named = self._by_id, {}, {}, {}
        if self.python:
            self.python.make_room()
        return True

    def _unwind(
        self, registers: Sequence[int], flags: int, hijacked: dict[int, int], memory: Snapshot
    ) -> tuple[list[tuple[int, int]], bool]:
        steps = unwind.unwind(
            registers,
            bool(flags & StackFlags.INTERRUPTED),
            lambda address: hijacked.get(address) or memory.word(address),
            lambda address: rule_in(self._find(address), address),
        )
        found, whole = [], False
        for address, cfa, rule in itertools.islice(steps, abi.MAX_NATIVE_FRAMES):
            self._rules.teach(self._find(address), address, rule)
            found.append((address, cfa))
            whole = unwind.is_root(rule)
        return found, whole

    def _name(self, steps: Sequence[tuple[int, int]]) -> Iterator[NativeFrame]:
        for address, cfa in steps:
            if not (image := self._find(address)):
                return
            if not (frame := self._named.get((image, address))):
                frame = self._named[image, address] = _native_frame(image, address)
            yield NativeFrame(frame, address, cfa)

    def _python_runs(self, words: Sequence[int], sp: int, flags: int) -> list[PythonRun]:
        if not self.python:
            return []
        runs, frames = [], []
        for code, packed in zip(words[::2], words[1::2], strict=True):
            instruction, distance = struct.unpack("iI", packed.to_bytes(8, "little"))
            if frame := self.python.frame(code, instruction):
                frames.append(frame)
            if distance or self.python.interpreter.minor == 9:
                runs.append(PythonRun(frames, sp + distance - 1 if distance else None))
                frames = []
        if flags & StackFlags.PYTHON_CUT:
            frames.append(_PYTHON_CUT)
        return [*runs, PythonRun(frames, None)] if frames else runs

    def _is_evaluating(self, address: int) -> bool:
        return self.python is not None and self.python.interpreter.is_evaluating(address)

    def learn(self, stack_id: int, call: int, record: bytes, memory: Snapshot) -> None:
        top = abi.STACK_TOP.unpack_from(record, abi.HEAD.size)
        python_count, native_count, _, flags = top[:4]
        registers, slots, originals = top[4:21], top[21:25], top[25:29]
        words = memoryview(record)[abi.HEAD.size + abi.STACK_TOP.size :].cast("Q").tolist()
        python_words, words = words[: 2 * python_count], words[2 * python_count :]
        native_words, linux = words[: 2 * native_count], words[2 * native_count :]

        steps = list(zip(native_words[::2], native_words[1::2], strict=True))
        whole = bool(flags & StackFlags.WHOLE)
        if flags & StackFlags.COPIED:
            hijacked = dict(zip(slots, originals, strict=True))
            steps, whole = self._unwind(registers, flags, hijacked, memory)
        native = list(self._name(steps))
        runs = self._python_runs(python_words, registers[unwind.SP], flags)

        frames = [Frame("linux", kallsyms().name(address)) for address in linux]
        if call:
            frames.append(Frame("native", NUMBERED[call].name))
        frames += interleave(native, runs, self._is_evaluating)
        if not whole or len(native) < len(steps):
            frames.append(TRUNCATED)
        self._by_id[stack_id] = self.intern(tuple(reversed(frames)))
