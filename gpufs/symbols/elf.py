"""An ELF file, read through native/elf.c."""

import ctypes
import os
import struct
import threading
import weakref
from array import array
from bisect import bisect_right
from ctypes import c_bool, c_char_p, c_int, c_int32, c_int64, c_uint64, c_void_p
from functools import cache, cached_property
from typing import NamedTuple

from gpufs.errors import GpufsError
from gpufs.sources.installation import compiled
from gpufs.text import decode

REGISTERS = 17
_LOAD = 1
_EXECUTABLE = 1
_MAX_NAME = 16384
_MAX_ALIASES = 8
_MAX_SECTION = 32 << 20
_MAX_EXPORTS = 100_000
# Version 1, with the count as 4 bytes and entries as 4-byte offsets from the section.
_USUAL_FRAME_INDEX = b"\x01\x1b\x03\x3b"

Operation = tuple[int, int, int]
Expression = tuple[Operation, ...]


class Symbol(NamedTuple):
    address: int
    size: int


class Segment(NamedTuple):
    offset: int
    address: int
    size: int
    executable: bool


class FrameRule(NamedTuple):
    """DWARF expressions for the CFA and each register: empty if unchanged, None if lost."""

    cfa: Expression | None
    registers: tuple[Expression | None, ...]
    signal: bool = False


class _Operation(ctypes.Structure):
    _fields_ = [("atom", c_uint64), ("first", c_int64), ("second", c_int64)]


class _Expression(ctypes.Structure):
    _fields_ = [("count", c_int32), ("ops", _Operation * 12)]

    def unpack(self) -> Expression | None:
        if self.count < 0:
            return None
        return tuple((op.atom, op.first, op.second) for op in self.ops[: self.count])


class _Frame(ctypes.Structure):
    _fields_ = [("signal", c_int32), ("cfa", _Expression), ("registers", _Expression * REGISTERS)]


_ExportCallback = ctypes.CFUNCTYPE(None, c_char_p, c_uint64, c_uint64)


@cache
def library() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(str(compiled("libgpufs-elf.so")))
    except OSError as error:
        raise GpufsError(
            f"cannot load elfutils ({error})", "Install it: `apt-get install libdw1`."
        ) from error
    for name, result, *arguments in (
        ("open", c_void_p, c_int),
        ("close", None, c_void_p),
        ("header", c_bool, c_void_p, c_void_p),
        ("segment", c_bool, c_void_p, c_int, c_void_p),
        ("section", c_bool, c_void_p, c_char_p, c_void_p),
        ("exports", None, c_void_p, c_void_p, _ExportCallback),
        ("function_names", c_int, c_void_p, c_uint64, c_int, c_void_p),
        ("frame", c_bool, c_void_p, c_uint64, c_void_p),
        ("line", c_char_p, c_void_p, c_uint64, c_void_p),
    ):
        function = getattr(loaded, f"gpufs_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


def _close(handle: int, fd: int) -> None:
    library().gpufs_close(handle)
    os.close(fd)


class Elf:
    """Takes over the descriptor. Addresses are the file's own, before any load bias."""

    def __init__(self, fd: int) -> None:
        self._handle = library().gpufs_open(fd)
        if not self._handle:
            os.close(fd)
            raise OSError("not a 64-bit ELF file")
        weakref.finalize(self, _close, self._handle, fd).atexit = False
        self.fd = fd
        self.size = os.fstat(fd).st_size
        self._lock = threading.Lock()
        self._rules: dict[int, FrameRule | None] = {}

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self.fd, size, offset) if 0 <= offset < self.size else b""

    def _ask(self, name: str, layout: str, *arguments: int | bytes) -> tuple[int, ...] | None:
        answer = ctypes.create_string_buffer(64)
        with self._lock:
            found = getattr(library(), f"gpufs_{name}")(self._handle, *arguments, answer)
        return struct.unpack_from(layout, answer) if found else None

    @cached_property
    def entry(self) -> int:
        return (self._ask("header", "24xQ") or (0,))[0]

    @cached_property
    def segments(self) -> tuple[Segment, ...]:
        found = []
        for index in range(0xFFFF):
            if not (header := self._ask("segment", "IIQQ8xQ", index)):
                break
            kind, flags, offset, address, size = header
            if kind == _LOAD:
                found.append(Segment(offset, address, size, bool(flags & _EXECUTABLE)))
        return tuple(found)

    def offset_of(self, address: int) -> int | None:
        for segment in self.segments:
            if 0 <= address - segment.address < segment.size:
                return address - segment.address + segment.offset
        return None

    def read_code(self, address: int, size: int) -> bytes:
        offset = self.offset_of(address)
        return b"" if offset is None else self.read(offset, size)

    def section(self, name: str) -> tuple[int, bytes]:
        """Its address and contents, which are empty if there is no such section."""
        address, offset, size = self._ask("section", "16xQQQ", name.encode()) or (0, 0, 0)
        return address, self.read(offset, size) if size <= _MAX_SECTION else b""

    def has_section(self, name: str) -> bool:
        return self._ask("section", "Q", name.encode()) is not None

    @cached_property
    def build_id(self) -> str:
        return self.section(".note.gnu.build-id")[1][16:80].hex()

    def exports(self, prefixes: tuple[str, ...]) -> dict[str, Symbol]:
        found: dict[str, Symbol] = {}

        def report(name: bytes, address: int, size: int) -> None:
            if len(found) < _MAX_EXPORTS:
                found[decode(name[:_MAX_NAME])] = Symbol(address, size)

        wanted = (c_char_p * (len(prefixes) + 1))(*(prefix.encode() for prefix in prefixes))
        with self._lock:
            library().gpufs_exports(self._handle, wanted, _ExportCallback(report))
        return found

    def function_name(self, address: int) -> str | None:
        """As the linker spells it. Of several aliases, the one that a programmer would write."""
        offsets = (c_uint64 * _MAX_ALIASES)()
        with self._lock:
            count = library().gpufs_function_names(self._handle, address, _MAX_ALIASES, offsets)
        names = [
            self.read(offset, _MAX_NAME).partition(b"\0")[0].partition(b"@")[0]
            for offset in offsets[:count]
        ]
        best = min(names, key=lambda n: (len(n) - len(n.lstrip(b"_")), len(n), n), default=b"")
        return decode(best) or None

    @cached_property
    def _function_starts(self) -> tuple[int, "array[int]"]:
        base, index = self.section(".eh_frame_hdr")
        table = index[12:] if index.startswith(_USUAL_FRAME_INDEX) else b""
        return base, array("i", table[: len(table) // 8 * 8])[::2]

    def function_start(self, address: int) -> int | None:
        """By the unwinding tables, which stripping leaves in place."""
        base, starts = self._function_starts
        after = bisect_right(starts, address - base)
        return base + starts[after - 1] if after else None

    def frame_rule(self, address: int) -> FrameRule | None:
        if address not in self._rules:
            frame, rule = _Frame(), None
            with self._lock:
                found = library().gpufs_frame(self._handle, address, ctypes.byref(frame))
            if found:
                registers = tuple(register.unpack() for register in frame.registers)
                rule = FrameRule(frame.cfa.unpack(), registers, bool(frame.signal))
            self._rules[address] = rule
        return self._rules[address]

    def source_line(self, address: int) -> tuple[str, int] | None:
        number = c_int()
        with self._lock:
            path = library().gpufs_line(self._handle, address, ctypes.byref(number))
        return (decode(path), number.value) if path else None
