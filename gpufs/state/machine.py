"""The contexts on this machine, kept current, and who is profiling which."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Protocol

from gpufs.capture.engine import Engine
from gpufs.capture.program import Program, installed_cpu_drivers, open_files
from gpufs.capture.target import Listener
from gpufs.errors import GpufsError
from gpufs.sources.process import Process, all_pids
from gpufs.state.context import Context
from gpufs.state.discovery import Discovery
from gpufs.state.tally import LOSSES

_log = logging.getLogger(__name__)

_TICK = 0.25


class Subscriber(Listener, Protocol):
    """Called with the machine's lock held."""

    hz: int

    def wants(self, context: Context) -> bool: ...

    def follows(self, process: Process) -> bool:
        """Whether its tool is tracing that process, and holds it while probes go in."""

    def joined(self, context: Context) -> None: ...

    def left(self, context: Context) -> None: ...


class Machine:
    """A daemon's probes every context for as long as it runs. One inside a tool starts nothing
    until a profile is asked for, and then probes only what is asked for."""

    def __init__(self, *, daemon: bool) -> None:
        self.is_daemon = daemon
        self.started = time.monotonic_ns()
        self.engine: Engine | None = None
        self.capture_problem: GpufsError | None = None
        self.discovery: Discovery | None = None
        self.subscribers: dict[Subscriber, set[Context]] = {}
        self.failures = 0
        self._files = open_files()
        self._lock = threading.RLock()
        self._contexts: dict[int, Context] = {}
        self._ended_losses = 0
        self._scanned = self._closing = self._cpu_used = False
        self._watcher = threading.Thread(target=self._watch, name="gpufs-discovery", daemon=True)
        if daemon:
            self.start()
            self.contexts()

    def start(self) -> None:
        with self._lock:
            if self.discovery:
                return
            try:
                self.engine = Engine()
            except GpufsError as error:
                self.capture_problem = error
            self.discovery = Discovery()
            self._watcher.start()

    @cached_property
    def _cpu_driver_installed(self) -> bool:
        return bool(installed_cpu_drivers(self._files))

    def has_cpu_device(self) -> bool:
        return self._cpu_used or self._cpu_driver_installed

    def lost_events(self) -> int:
        live = (context.tally.counters() for context in list(self._contexts.values()))
        return self._ended_losses + sum(counts[name] for counts in live for name in LOSSES)

    def contexts(self) -> list[Context]:
        if not self._scanned:
            for pid in all_pids():
                self._try_examine(pid)
            self._scanned = True
        return [context for _, context in sorted(self._contexts.copy().items()) if context.listed]

    def context(self, pid: int) -> Context | None:
        """Looks at once, so that a program that has just started is not missed."""
        context = self._contexts.get(pid)
        if not context or not context.listed or not context.process.is_same_program():
            self._try_examine(pid)
            context = self._contexts.get(pid)
        return context if context and context.listed else None

    def examine(self, pid: int, *, held: bool = False) -> None:
        """Brings one process up to date. Its probes are in place when this returns."""
        with self._lock:
            context = self._contexts.get(pid)
            if context and not context.process.is_same_program():
                self._end(context)
                context = None
            try:
                context = context or self._consider(pid)
            except OSError:
                return
            if not context or self._closing:
                return
            loaded = context.program.refresh()
            if self.discovery:
                self.discovery.saw(loaded)
            if loaded.apis or any(each.follows(context.process) for each in self.subscribers):
                self._contexts[pid] = context
                self._cpu_used |= bool(loaded.cpu_drivers)
                context.held |= held and not context.target
                self._arrange(context)
            elif pid in self._contexts:
                self._end(context)

    def _consider(self, pid: int) -> Context | None:
        process = Process(pid)
        if process.status()["Tgid"] != str(pid):  # a thread
            return None
        was_watching = self._scanned and self.discovery and self.discovery.method == "events"
        return Context(Program(process, self._files), is_new=bool(was_watching and self.is_daemon))

    def _try_examine(self, pid: int) -> None:
        with self._surviving(f"looking at PID {pid}"):
            self.examine(pid)

    @contextmanager
    def _surviving(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception:  # one odd process must not end the watch on all the others
            self.failures += 1
            _log.exception("%s failed", what)

    def _arrange(self, context: Context) -> None:
        """Makes a context's probes and listeners what they should be."""
        if not self.engine:
            return
        followed = any(each.follows(context.process) for each in self.subscribers)
        context.signal_library_loads(self.engine, followed)
        if not context.program.loaded.apis:
            return
        newcomers = [
            subscriber
            for subscriber, joined in self.subscribers.items()
            if context not in joined and not context.paused and subscriber.wants(context)
        ]
        if self.is_daemon or newcomers or context.target:
            context.probe(self.engine)
        for subscriber in newcomers if context.target else ():
            self.subscribers[subscriber].add(context)
            with self.engine.locked():  # no event may come ahead of its context
                context.listen(subscriber, subscriber.hz)
                subscriber.joined(context)

    def part(self, subscriber: Subscriber, context: Context) -> None:
        with self._lock:
            if context in self.subscribers.get(subscriber, ()):
                self.subscribers[subscriber].remove(context)
                context.unlisten(subscriber)
                subscriber.left(context)

    def _unprobe(self, context: Context) -> None:
        for subscriber in self.subscribers:
            self.part(subscriber, context)
        context.unprobe()

    def _end(self, context: Context) -> None:
        context.ended = True
        del self._contexts[context.pid]
        self._unprobe(context)
        if self.engine:
            context.signal_library_loads(self.engine, False)
        self._ended_losses += sum(context.tally.counters()[name] for name in LOSSES)

    def set_paused(self, context: Context, paused: bool) -> None:
        with self._lock:
            context.paused = paused
            if paused:
                self._unprobe(context)
            elif not context.ended:
                self.examine(context.pid)

    def subscribe(self, subscriber: Subscriber) -> None:
        with self._lock:
            self.subscribers[subscriber] = set()
            for pid in list(self._contexts):
                self.examine(pid)

    def unsubscribe(self, subscriber: Subscriber) -> None:
        with self._lock:
            for context in list(self.subscribers.get(subscriber, ())):
                self.part(subscriber, context)
            self.subscribers.pop(subscriber, None)
            for context in list(self._contexts.values()):
                if not self.is_daemon and context.target and not context.target.listeners:
                    context.unprobe()
                self._arrange(context)

    def _watch(self) -> None:
        next_tick = 0.0
        while self.discovery and not self._closing:
            with self._surviving("discovery"):
                for pid in self.discovery.wait(next_tick - time.monotonic(), self._contexts):
                    self._try_examine(pid)
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + _TICK
                self._tick()

    def _tick(self) -> None:
        for context in list(self._contexts.values()):
            context.tally.note_busy_time()
            if not context.process.is_same_program():
                self._try_examine(context.pid)

    def close(self) -> None:
        self._closing = True
        if self.discovery:
            self.discovery.interrupt()
            self._watcher.join()
            self.discovery.close()
        with self._lock:
            for context in list(self._contexts.values()):
                self._end(context)
            if self.engine:
                self.engine.close(wait=self.is_daemon)
                self.engine = None
