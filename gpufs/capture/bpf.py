"""The loaded programs and their maps."""

import ctypes
import errno
import itertools
import mmap
import os
import resource
import struct
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from gpufs.capture import abi, probes
from gpufs.capture.calls import ENCODED
from gpufs.capture.closer import Closer
from gpufs.capture.libbpf import BpfObject, Map, Ring
from gpufs.errors import GpufsError
from gpufs.sources.installation import compiled
from gpufs.symbols.elf import Elf

_INITIAL_PID_NAMESPACE = 0xEFFFFFFC
_UPROBE_PROGRAMS = ("on_call", "on_return", "on_code_freed", "on_library_load")
_SPARE_SCRATCH = 32

Value = TypeVar("Value", bound=ctypes.Structure)


def _explain(error: OSError) -> GpufsError:
    if error.errno == errno.EPERM:
        return GpufsError(
            "loading BPF needs root, or CAP_BPF and CAP_PERFMON",
            "Use sudo, or ask an administrator to run `gpufs mount` once for everyone.",
        )
    if not os.path.exists("/sys/kernel/btf/vmlinux"):
        return GpufsError("this kernel has no BTF", "Boot one built with CONFIG_DEBUG_INFO_BTF.")
    return GpufsError(
        f"the kernel refused the BPF programs ({error.strerror})",
        "They need Linux 5.15 or later; set GPUFS_DEBUG=1 to see the verifier's log.",
    )


def _word(number: int) -> bytes:
    return struct.pack("I", number)


class Table:
    """One context's part of a map that is keyed by serial."""

    def __init__(self, shared: Map, serial: int) -> None:
        self._map = shared
        self._serial = serial

    def put(self, key: int, value: bytes) -> bool:
        return self._map.put(abi.KEY.pack(self._serial, key), value)

    def remove(self, key: int) -> None:
        self._map.remove(abi.KEY.pack(self._serial, key))

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        return self._map.items(struct.pack("Q", self._serial))

    def read(self, kind: type[Value]) -> dict[int, Value]:
        return {abi.KEY.unpack(key)[1]: kind.from_buffer_copy(raw) for key, raw in self.items()}

    def clear(self) -> None:
        for key, _ in list(self.items()):
            self._map.remove(key)


class Bpf:
    def __init__(self) -> None:
        # Each probe and timer is a descriptor, and old kernels charge maps to locked memory.
        for limit in (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK):
            with suppress(OSError, ValueError):
                resource.setrlimit(limit, (resource.getrlimit(limit)[1],) * 2)
        self.multi = probes.supports_multi()
        scratch_slots = 2 * (os.cpu_count() or 1) + _SPARE_SCRATCH
        attach_types = dict.fromkeys(_UPROBE_PROGRAMS, probes.UPROBE_MULTI) if self.multi else {}
        try:
            self._object = BpfObject(
                compiled("capture.bpf.o"), {"scratches": scratch_slots}, attach_types
            )
        except OSError as error:
            raise _explain(error) from error

        namespace = os.stat("/proc/self/ns/pid").st_ino
        namespace = 0 if namespace == _INITIAL_PID_NAMESPACE else namespace
        self._object.map("settings").put(_word(0), _word(namespace) + _word(scratch_slots))
        calls = self._object.map("calls")
        for number, call in ENCODED.items():
            calls.put(_word(number), bytes(call))
        contexts = abi.Context * abi.MAX_CONTEXTS
        shared = mmap.mmap(self._object.map("contexts").fd, ctypes.sizeof(contexts))
        self._contexts = contexts.from_buffer(shared)
        # Oldest first, so that a program still running in a freed slot has long finished.
        self._free_slots = deque(range(abi.MAX_CONTEXTS))
        self._slots = self._object.map("slots")
        self._numbers = itertools.count(1)
        self.ring = Ring(self._object.map("ring"))
        self.closer = Closer(multi=self.multi)

    def fresh_number(self) -> int:
        return next(self._numbers)

    def claim_slot(self, pid: int) -> tuple[int, abi.Context]:
        if not self._free_slots:
            raise OSError(errno.ENOSPC, f"{abi.MAX_CONTEXTS} programs are probed already")
        slot = self._free_slots.popleft()
        number = self.fresh_number()
        self._contexts[slot] = abi.Context(serial=number, pid=pid, generation=number)
        self._slots.put(_word(pid), _word(slot))
        return slot, self._contexts[slot]

    def release_slot(self, slot: int) -> None:
        self._contexts[slot].serial = 0
        self._slots.remove(_word(self._contexts[slot].pid))
        self._free_slots.append(slot)

    def table(self, name: str, serial: int) -> Table:
        return Table(self._object.map(name), serial)

    def program(self, name: str) -> int:
        return self._object.program(name)

    def attach(self, program: str, elf: Elf, pid: int, sites: Sequence[probes.Site]) -> list[int]:
        self.closer.give_way()
        returns = program == "on_return"
        return probes.attach(
            self.program(program), elf.fd, pid, sites, returns=returns, multi=self.multi
        )

    def close(self, *, wait: bool) -> None:
        self.closer.finish(wait=wait)
        self._object.close()
