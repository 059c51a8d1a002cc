"""Reads the ring buffer, and hands each record to its target."""

import logging
import os
import select
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gpufs.capture import abi
from gpufs.capture.bpf import Bpf
from gpufs.capture.program import LOADER_HOOK, LOADER_STATE, Program
from gpufs.capture.stacks import kallsyms
from gpufs.capture.target import Target
from gpufs.symbols import x86

_log = logging.getLogger(__name__)

# Most records do not wake the reader, since a wake-up costs the target an interrupt.
_POLL_PROFILING, _POLL_IDLE = 0.02, 1.0
_BATCH = 1024
_SUMS_PERIOD = 0.5
# While the reader is busy, every system call on another thread waits this long for the GIL.
_SWITCH_INTERVAL = 0.0005
_LOADER_STATE_OFFSET = 24  # of r_state in struct r_debug
_FLUSH_DEADLINE = 30.0


class Engine:
    """Raises GpufsError where BPF cannot be used."""

    def __init__(self) -> None:
        self.bpf = Bpf()
        sys.setswitchinterval(min(sys.getswitchinterval(), _SWITCH_INTERVAL))
        x86.prepare()  # a new program will not wait for this
        self.failed_records = 0
        self._lock = threading.RLock()
        self._targets: dict[int, Target] = {}
        self._closing = False
        self._sums_due = 0.0
        self._wakeup = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._pump = threading.Thread(target=self._run, name="gpufs-ring", daemon=True)
        self._pump.start()

    def _run(self) -> None:
        with select.epoll() as poller:
            for fd in (self.bpf.ring.fd, self._wakeup):
                poller.register(fd, select.EPOLLIN | select.EPOLLET)
            while not self._closing:
                with self._lock:
                    full = self._drain() == _BATCH
                    self._deliver_sums()
                    profiling = any(target.listeners for target in self._targets.values())
                if not profiling:
                    kallsyms.cache_clear()
                poller.poll(0 if full else _POLL_PROFILING if profiling else _POLL_IDLE)

    def _deliver_sums(self) -> None:
        if time.monotonic() >= self._sums_due:
            self._sums_due = time.monotonic() + _SUMS_PERIOD
            for target in self._targets.values():
                target.deliver_sums()

    def _drain(self) -> int:
        records = self.bpf.ring.take(_BATCH)
        for record in records:
            kind, call, serial, tid, at, subject = abi.HEAD.unpack_from(record)
            if target := self._targets.get(serial):
                try:
                    target.handle(record, kind, call, tid, at, subject)
                except Exception:  # one odd process must not end the watch on all the others
                    self.failed_records += 1
                    target.failed_records += 1
                    if target.failed_records == 1:
                        _log.exception("a record of PID %d was dropped", target.program.process.pid)
        return len(records)

    @contextmanager
    def locked(self, *, flush: bool = False) -> Iterator[None]:
        """The right to use targets: with `flush`, once all that has happened has reached them."""
        with self._lock:
            end, deadline = self.bpf.ring.written, time.monotonic() + _FLUSH_DEADLINE
            while flush and self.bpf.ring.consumed < end and time.monotonic() < deadline:
                if not self._drain():
                    time.sleep(0.001)  # a preempted thread is still writing its record
            yield
        os.eventfd_write(self._wakeup, 1)  # the pace of polling may have to change

    def watch(self, program: Program) -> Target:
        with self.locked():
            target = Target(self.bpf, program)
            self._targets[target.serial] = target
            target.update()
        return target

    def drop(self, target: Target) -> None:
        with self.locked(flush=True):
            target.close()
            del self._targets[target.serial]

    def signal_library_loads(self, program: Program) -> list[int]:
        """Makes a traced program stop for its tracer whenever it has loaded a library."""
        for image in program.loaded.images:
            hook, state = image.exports.get(LOADER_HOOK), image.exports.get(LOADER_STATE)
            if hook and image.elf and (offset := image.elf.offset_of(hook.address)) is not None:
                cookie = image.bias + state.address + _LOADER_STATE_OFFSET if state else 0
                sites = [(offset, cookie)]
                return self.bpf.attach("on_library_load", image.elf, program.process.pid, sites)
        return []

    def close(self, *, wait: bool) -> None:
        self._closing = True
        os.eventfd_write(self._wakeup, 1)
        self._pump.join()
        for target in list(self._targets.values()):
            self.drop(target)
        self.bpf.close(wait=wait)
        os.close(self._wakeup)
