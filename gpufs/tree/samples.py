"""An open `samples` file: one profile."""

import errno
import os
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from gpufs import records
from gpufs.sources.process import Process
from gpufs.state.context import Context
from gpufs.state.machine import Machine
from gpufs.state.tally import LOSSES
from gpufs.symbols.cpython.code import MAX_SOURCE_BYTES
from gpufs.text import well_formed
from gpufs.tree import options
from gpufs.tree.access import Caller
from gpufs.tree.encoder import Encoder
from gpufs.tree.handles import Handle, Lines, refusal
from gpufs.tree.selection import Selection

# FUSE cannot interrupt a read, so this is also how long Ctrl-C may take.
HEARTBEAT = 0.25
_NAP = 0.02
_MAX_MODULE_BYTES = 16 << 20
_NO_MAIN_THREAD = "its main thread has exited, and what the others do from now on is not seen"
_PROBED_LATE = "it was probed late, so its first calls may be missing"
_OUTLIVES = "it outlives the command, and what it does from now on is not seen"
_SLOW_READER = "events (the reader was too slow)"


@dataclass
class _Member:
    """What the stream has said of a context so far."""

    losses: Counter[str]
    description: tuple[str, str, list[str], bool, bool] | None = None
    notes: set[str] = field(default_factory=set)


class Samples(Handle):
    """The profile starts with the line of options, or else with the first read."""

    def __init__(self, machine: Machine, caller: Caller, context: Context | None) -> None:
        machine.start()
        if not machine.engine:
            raise refusal(errno.EOPNOTSUPP)
        self._machine = machine
        self._caller = caller
        self._context = context
        self._out = Encoder(linux_frames=caller.may_see_linux_frames())
        self.observe = self._out.observe
        self.kernel_changed = self._out.kernel_changed
        self.hz = options.DEFAULT_HZ
        self._with_code = False
        self._selection = Selection(caller, [], None)
        self._lines = Lines()
        self._members: dict[Context, _Member] = {}
        self._processes: dict[int, Process] = {}
        self._lock = threading.RLock()  # for starting and ending; taken before the machine's
        self._members_lock = threading.Lock()  # taken after it
        self._started = False
        self._ended = threading.Event()
        self._timer: threading.Timer | None = None
        self._next_beat = 0.0

    def wants(self, context: Context) -> bool:
        return self._selection.covers(context)

    def follows(self, process: Process) -> bool:
        return self._selection.follows(process)

    def joined(self, context: Context) -> None:
        with self._members_lock:
            member = self._members[context] = _Member(context.tally.counters())
            self._processes[context.pid] = context.process
            self._report(context, member)

    def left(self, context: Context) -> None:
        self._out.write_sums()
        with self._members_lock:
            self._report(context, self._members.pop(context))
        if self._selection.is_tree and not context.held and not context.from_start:
            self._out.put(records.Note(context.pid, _PROBED_LATE))
        if context.ended:
            if context.process.has_lost_main_thread():
                self._out.put(records.Note(context.pid, _NO_MAIN_THREAD))
            self._out.put(records.Exit(time.monotonic_ns(), context.pid))
        elif context.paused:
            self._out.put(records.Note(context.pid, "probing was paused through ctl"))

    def _report(self, context: Context, member: _Member) -> None:
        name, command = member.description[:2] if member.description else (str(context.pid), "")
        with suppress(OSError):
            found = context.process.name(), context.process.command()
            if context.process.is_same_program():
                name, command = map(well_formed, found)
        loaded = context.program.loaded
        description = name, command, list(loaded.apis), loaded.timed, context.from_start
        if description != member.description:
            member.description = description
            self._out.put(records.Context(time.monotonic_ns(), context.pid, *description))

        notes = set(context.problems)
        for text in sorted(notes - member.notes):
            self._out.put(records.Note(context.pid, well_formed(text)))
        member.notes |= notes

        counts = context.tally.counters()
        for key, what in LOSSES.items():
            if counts[key] > member.losses[key]:
                self._out.put(records.Lost(context.pid, what, counts[key] - member.losses[key]))
        member.losses = counts

    def _chosen(self, pids: tuple[int, ...]) -> list[Context]:
        if self._context and pids:
            raise refusal(errno.EINVAL)
        chosen = []
        for context in [self._context] if self._context else map(self._machine.context, pids):
            if not context or not self._caller.may_see(context.process):
                raise refusal(errno.ESRCH)
            if not self._caller.may_inspect(context.process):
                raise refusal(errno.EACCES)
            if context.paused:
                raise refusal(errno.EBUSY)
            chosen.append(context)
        return chosen

    def _start(self, chosen: options.Options) -> None:
        self._selection = Selection(self._caller, self._chosen(chosen.pids), chosen.descendants_of)
        self.hz, self._with_code, self._started = chosen.hz, chosen.code, True
        if self._selection.is_everything:
            self._machine.contexts()
        now, host = time.monotonic_ns(), well_formed(os.uname().nodename)
        self._out.put(
            records.Header(records.FORMAT, records.VERSION, now, time.time(), host, self.hz)
        )
        self._machine.subscribe(self)
        if chosen.duration:
            self._timer = threading.Timer(chosen.duration, self._end)
            self._timer.daemon = True
            self._timer.start()

    def _obey(self, line: str) -> None:
        key, _, value = line.partition("=")
        if not self._started:
            self._start(options.parse(line))
        elif line == "stop":
            self._end()
        elif key != "follow":
            raise refusal(errno.EINVAL)
        elif not self._ended.is_set():
            self._machine.examine(self._selection.follow(options.number(value)), held=True)

    def write(self, data: bytes) -> None:
        with self._lock:
            for line in self._lines.feed(data):
                self._obey(line)

    def _send_extras(self) -> None:
        self._out.write_sums()
        for pid, count in self._out.take_dropped().items():
            self._out.put(records.Lost(pid, _SLOW_READER, count))
        with self._members_lock:
            # A process that has left is kept until the sources that it named are sent.
            processes = self._processes
            self._processes = {context.pid: context.process for context in self._members}
            mentioned = self._out.take_mentioned()
        for pid, what in mentioned if self._with_code else ():
            if not isinstance(what, str):
                if what.elf.size <= _MAX_MODULE_BYTES:
                    self._out.put(records.Module(pid, what.name, what.elf.read(0, what.elf.size)))
            elif source := processes[pid].read_named(what, MAX_SOURCE_BYTES):
                self._out.put(
                    records.Source(pid, well_formed(what), source.decode(errors="replace"))
                )

    def _beat(self) -> None:
        self._next_beat = time.monotonic() + HEARTBEAT
        with self._members_lock:
            members = list(self._members)
            for context in members:
                self._report(context, self._members[context])
        for context in members:
            if not self._caller.may_inspect(context.process) and context.process.is_same_program():
                self._machine.part(self, context)
                self._out.put(records.Note(context.pid, "the right to inspect it has ended"))
        self._send_extras()
        self._selection.forget_exited()
        self._out.put(records.Tick(time.monotonic_ns()))
        if self._selection.contexts and all(each.ended for each in self._selection.contexts):
            self._end()

    def read(self, offset: int, size: int) -> bytes:
        while True:
            with self._lock:
                if not self._started:
                    self._start(options.parse("".join(self._lines.finish())))
                ended = self._ended.is_set()
                if not ended and time.monotonic() >= self._next_beat:
                    self._beat()
            if len(self._out) or ended:
                return self._out.take(size)
            self._ended.wait(_NAP)

    def _end(self) -> None:
        with self._lock:
            if self._started and not self._ended.is_set():
                self._machine.unsubscribe(self)
                now = time.monotonic_ns()
                self._send_extras()
                for pid in self._selection.survivors():
                    self._out.put(records.Note(pid, _OUTLIVES))
                self._out.put(records.End(now))
            self._ended.set()

    def close(self) -> None:
        self._with_code = False
        if self._timer:
            self._timer.cancel()
        self._end()
