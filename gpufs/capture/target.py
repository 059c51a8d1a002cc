"""One probed program: its probes, its part of the maps, and its profile while one is taken."""

import mmap
import os
import time
from collections.abc import Sequence
from typing import Protocol

from gpufs.capture import abi, probes
from gpufs.capture.abi import RecordType
from gpufs.capture.bpf import Bpf, Table
from gpufs.capture.calls import ENCODED, NUMBERED, NUMBERS
from gpufs.capture.events import Events, Observation
from gpufs.capture.kernels import Kernel, KernelNames
from gpufs.capture.program import Loaded, Program
from gpufs.capture.python import encode_layout
from gpufs.capture.rules import Rules
from gpufs.capture.stacks import Stacks
from gpufs.capture.sums import Sums
from gpufs.runtimes.table import Alloc, Call
from gpufs.symbols import x86
from gpufs.symbols.cpython.code import PythonCode
from gpufs.symbols.cpython.interpreter import UnsupportedPythonError, find_interpreter
from gpufs.symbols.memory import Snapshot
from gpufs.symbols.space import Image
from gpufs.text import decode

# The other maps push out their own oldest entries.
_TABLES_TO_CLEAR = ("kernels", "allocations", "running", "device_pages", "sums")
_LONGEST_DECODED = 1 << 16
_MAX_MODULE_PAGES = 4096
# A stack full of wild addresses must not make the daemon read /proc/PID/maps without pause.
_REFRESH_GAP_NS = 20_000_000


class Listener(Protocol):
    """Called with the engine's lock held, so it must not block."""

    def observe(self, observation: Observation) -> None: ...

    def kernel_changed(self, kernel: Kernel) -> None: ...


def _pages(image: Image) -> Sequence[int]:
    return range(image.mapping.start, image.mapping.end, mmap.PAGESIZE)[:_MAX_MODULE_PAGES]


class Target:
    """Use it only with the engine's lock held, except to read `counters` and the attributes."""

    def __init__(self, bpf: Bpf, program: Program) -> None:
        self.program = program
        self._bpf = bpf
        self._slot, self._shared = bpf.claim_slot(program.process.pid)
        self.serial: int = self._shared.serial
        self._cookie = self.serial << 32 | self._slot << 16
        self.kernels = KernelNames()
        self.listeners: dict[Listener, int] = {}  # with the rate that each asks for
        self.problems: dict[str, str] = {}  # what cannot be measured, and why
        self.failed_records = 0
        self.is_new = False  # it was found as it loaded its API, not some time after
        self.before_driver = False  # its probes were in before it had a driver
        self._final_counters: abi.Counters | None = None
        self._applied = Loaded()
        self._links: dict[Image, list[int]] = {}
        self._timers: list[int] = []
        self._hz = 0
        self._python_links: list[int] = []
        self._rules = Rules(self._table("rules"))
        self._events: Events | None = None
        self._sums: Sums | None = None
        self._memory: dict[int, Snapshot] = {}  # sent by each thread ahead of its next record
        self._refreshed = 0

    def _table(self, name: str) -> Table:
        return self._bpf.table(name, self.serial)

    @property
    def counters(self) -> abi.Counters:
        live = abi.Counters.from_buffer_copy(self._shared.counters)
        return self._final_counters or live

    @property
    def from_start(self) -> bool:
        """Whether it was probed before it could have allocated or queued anything.

        A driver is often mapped within a millisecond of its API, but takes far longer to start.
        """
        return self.before_driver or (self.is_new and bool(self.counters.opened_first))

    def kernel_totals(self) -> list[tuple[Kernel, abi.KernelTotals]]:
        totals = self._table("kernels").read(abi.KernelTotals)
        return [(self.kernels.get(key), value) for key, value in totals.items()]

    def allocations(self) -> list[tuple[int, int | None, Alloc]]:
        """The handle, size and call of each that is live."""
        return [
            (handle, None if held.bytes == abi.UNKNOWN_SIZE else held.bytes, call)
            for handle, held in sorted(self._table("allocations").read(abi.Allocation).items())
            if isinstance(call := NUMBERED[held.call], Alloc)
        ]

    def update(self) -> None:
        """Follows the program's libraries and device code as they come and go."""
        old, new = self._applied, self.program.loaded
        if old is new:
            return
        self._applied = new
        if self._rules.keep_only(new.images):
            self._shared.generation = self._bpf.fresh_number()
        self._shared.timed = new.timed
        for image in self._links.keys() - new.calls.keys():
            self._bpf.closer.close(self._links.pop(image))
        for image, calls in new.calls.items():
            if image not in self._links:
                self._probe(image, calls)

        pages = self._table("device_pages")
        for image in old.modules.keys() - new.modules.keys():
            for page in _pages(image):
                pages.remove(page)
        added = [module for image, module in new.modules.items() if image not in old.modules]
        for module in added:
            for page in _pages(module.image):
                pages.put(page, b"\1")  # a page that does not fit is only unwound in vain
        for kernel in self.kernels.loaded(added):
            for listener in self.listeners:
                listener.kernel_changed(kernel)
        if self._events and not self._events.stacks.python:
            self._events.stacks.python = self._find_python()

    def _probe(self, image: Image, calls: list[Call]) -> None:
        links = self._links[image] = []
        try:
            if not (elf := image.elf):
                raise FileNotFoundError(0, "it cannot be opened")
            sites: dict[int, int] = {}
            for call in calls:
                address, size = image.exports[call.name]
                code = elf.read_code(address, size) if size <= _LONGEST_DECODED else b""
                if (offset := elf.offset_of(address)) is not None:
                    sites.setdefault(offset + x86.cheap_probe_offset(code), NUMBERS[call])
            entries = [(offset, self._cookie | number) for offset, number in sites.items()]
            returns = [site for site in entries if ENCODED[site[1] & 0xFFFF].returns]
            # Returns first, so that no call is seen to begin and never seen to end.
            for program, chosen in (("on_return", returns), ("on_call", entries)):
                links += self._bpf.attach(program, elf, self.program.process.pid, chosen)
        except OSError as error:
            if self.program.process.is_same_program():
                self.problems["probes"] = f"cannot probe {image.name}: {error.strerror}"

    def _find_python(self) -> PythonCode | None:
        self.problems.pop("python", None)
        try:
            interpreter = find_interpreter(self.program.process, self.program.loaded.images)
            if not interpreter or not (elf := interpreter.image.elf):
                return None
            site = elf.offset_of(interpreter.code_deallocator) or 0, self._cookie
            pid = self.program.process.pid
            self._python_links = self._bpf.attach("on_code_freed", elf, pid, [site])
        except (UnsupportedPythonError, OSError) as error:
            if self.program.process.is_same_program():
                self.problems["python"] = f"no Python frames: {error}"
            return None
        self._shared.python = encode_layout(interpreter)
        self._shared.interpreters = interpreter.interpreters
        return PythonCode(self.program.process, interpreter)

    def _find(self, address: int) -> Image | None:
        image = self.program.space.find(address)
        if not image and time.monotonic_ns() - self._refreshed > _REFRESH_GAP_NS:
            self.program.refresh()
            self.update()
            self._refreshed = time.monotonic_ns()
            image = self.program.space.find(address)
        return image

    def _set_rate(self, hz: int) -> None:
        if hz == self._hz:
            return
        for link in self._timers:
            os.close(link)
        self._timers, self._hz = [], hz
        self.problems.pop("timers", None)
        try:
            if hz:
                program = self._bpf.program("on_timer")
                self._timers = probes.start_timers(program, self.program.process, hz)
        except OSError as error:
            if self.program.process.is_same_program():
                self.problems["timers"] = f"no CPU or instruction samples: {error.strerror}"

    def deliver_sums(self, *, everything: bool = False) -> None:
        if self._sums:
            for observation in self._sums.collect(self.counters.summed, everything=everything):
                for listener in self.listeners:
                    listener.observe(observation)

    def listen(self, listener: Listener, hz: int) -> None:
        self._set_rate(max(hz, self._hz))  # first, so that no command is recorded unsampled
        self.deliver_sums()  # they are from before this listener
        if not self._events:
            stacks = Stacks(self._find, self._rules, self._find_python())
            self._events = Events(self.program, self._find, stacks, self.kernels)
            self._sums = Sums(self._table("sums"), self._events, self.counters.summed)
            self._shared.generation = self._bpf.fresh_number()
            self._shared.profiling = True
        self.listeners[listener] = hz

    def unlisten(self, listener: Listener) -> None:
        """Gives the listener what is still under way, up to now. Drain the ring first."""
        if not self._events or listener not in self.listeners:
            return
        self._shared.profiling = len(self.listeners) > 1
        self.deliver_sums(everything=True)
        del self.listeners[listener]
        runs = self._table("running").read(abi.Command).values()
        waits = self._table("pending").read(abi.Pending).values()
        now, observe = time.monotonic_ns(), self._events.observe
        for run in runs:
            values = now - run.started, run.kernel, run.work, run.queued
            listener.observe(observe(RecordType.RUN, run.call, 0, run.started, run.stack, values))
        for wait in waits:
            if wait.flagged and not isinstance(NUMBERED[wait.call], Alloc):
                where = wait.call, wait.tid, wait.since, wait.stack
                listener.observe(observe(RecordType.WAIT, *where, (now - wait.since,)))
        self._set_rate(max(self.listeners.values(), default=0))
        if not self.listeners:
            self._events = self._sums = None
            self._table("sums").clear()
            self._memory.clear()
            self._shared.interpreters = 0
            self._bpf.closer.close(self._python_links)
            self._python_links = []
            for image in self.program.loaded.images:
                image.release()

    def handle(self, record: bytes, kind: int, call: int, tid: int, at: int, subject: int) -> None:
        events = self._events
        if kind == RecordType.KERNEL_NAME:
            self.kernels.created(subject, decode(record[abi.HEAD.size :]))
        elif kind == RecordType.KERNEL_GUESS:
            self.kernels.guessed(subject, decode(record[abi.HEAD.size :]))
        elif not events:
            return
        elif kind < RecordType.CODE:
            values = abi.VALUES.unpack_from(record, abi.HEAD.size)
            observation = events.observe(kind, call, tid, at, subject, values)
            for listener in self.listeners:
                listener.observe(observation)
        else:
            # A timer can interrupt a thread's probe, so each of the two has its own memory.
            self._assemble(events.stacks, record, kind, call, tid * 2 + bool(call), subject)

    def _assemble(
        self, stacks: Stacks, record: bytes, kind: int, call: int, sender: int, subject: int
    ) -> None:
        memory = self._memory.pop(sender, None) or Snapshot()
        if kind == RecordType.MEMORY:
            memory.add(subject, record[abi.HEAD.size :])
            self._memory[sender] = memory
        elif kind == RecordType.STACK:
            if stacks.make_room():
                self._shared.generation = self._bpf.fresh_number()
            stacks.learn(subject, call, record, memory)
        elif stacks.python:
            stacks.python.learn(memory, *abi.VALUES.unpack_from(record, abi.HEAD.size)[:5])

    def close(self) -> None:
        for listener in list(self.listeners):
            self.unlisten(listener)
        self._final_counters = self.counters
        self._bpf.release_slot(self._slot)
        for links in self._links.values():
            self._bpf.closer.close(links)
        for name in _TABLES_TO_CLEAR:
            self._table(name).clear()
