"""The code that a process has mapped."""

import mmap
import os
import threading
from bisect import bisect_right
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple
from weakref import WeakValueDictionary

from gpufs.linux import Syscall, syscall
from gpufs.sources.process import Mapping, Process
from gpufs.symbols.debugfiles import find_debug_file
from gpufs.symbols.demangle import demangle
from gpufs.symbols.elf import Elf, Segment, Symbol

_VDSO = "[vdso]"
_CLOSE_ON_EXEC = 1
_MAX_SUMMARIES = 20_000


class _Summary(NamedTuple):
    exports: dict[str, Symbol]
    segments: tuple[Segment, ...]


class Files:
    """Shares what has been read of each file among the processes that map it."""

    def __init__(self, export_prefixes: tuple[str, ...]) -> None:
        self._prefixes = export_prefixes
        self._summaries: dict[tuple[int, ...], _Summary] = {}
        self._open: WeakValueDictionary[tuple[int, ...], Elf] = WeakValueDictionary()

    @staticmethod
    def _identity(fd: int) -> tuple[int, ...]:
        info = os.fstat(fd)
        return info.st_dev, info.st_ino, info.st_size, info.st_ctime_ns

    def summarise(self, fd: int) -> _Summary:
        """Closes the descriptor. Most files are looked at once and never needed again."""
        identity = self._identity(fd)
        if summary := self._summaries.get(identity):
            os.close(fd)
            return summary
        try:
            elf = Elf(fd)
            summary = _Summary(elf.exports(self._prefixes), elf.segments)
        except OSError:
            summary = _Summary({}, ())
        if len(self._summaries) >= _MAX_SUMMARIES:
            self._summaries.clear()
        self._summaries[identity] = summary
        return summary

    def adopt(self, fd: int) -> Elf:
        identity = self._identity(fd)
        if elf := self._open.get(identity):
            os.close(fd)
        else:
            elf = self._open[identity] = Elf(fd)
        return elf


class Image:
    """One executable mapping. Its methods take addresses in the process."""

    def __init__(self, process: Process, files: Files, mapping: Mapping) -> None:
        self._process = process
        self._files = files
        self.mapping = mapping
        self.name = os.path.basename(mapping.path) if mapping.inode else mapping.path
        self.exports: dict[str, Symbol] = {}
        self.bias = mapping.start
        self.readable = False
        with suppress(OSError):
            self.exports, segments = files.summarise(self._open())
            self.readable = True
            for segment in segments:
                first_page = segment.offset - segment.offset % mmap.PAGESIZE
                inside = first_page <= mapping.offset < segment.offset + segment.size
                if segment.executable and inside:
                    self.bias = mapping.start - mapping.offset + segment.offset - segment.address

    def _open(self) -> int:
        if self.mapping.inode:
            return self._process.open_mapped(self.mapping)
        raise OSError("anonymous memory")

    def _copy_vdso(self) -> Elf:
        fd = syscall(Syscall.MEMFD_CREATE, b"vdso", _CLOSE_ON_EXEC)
        start, end, *_ = self.mapping
        os.write(fd, self._process.read_memory(start, end - start))
        return Elf(fd)

    @cached_property
    def elf(self) -> Elf | None:
        try:
            is_vdso = self.mapping.path == _VDSO
            return self._copy_vdso() if is_vdso else self._files.adopt(self._open())
        except OSError:
            return None

    @cached_property
    def debug(self) -> Elf | None:
        """The file with the most symbols: a separate debug file, or else this one."""
        if not self.elf:
            return None
        return find_debug_file(self.elf, self.mapping.path, self._process.open_named) or self.elf

    def release(self) -> None:
        """Frees the symbol and unwinding tables, which come back when next needed."""
        self.__dict__.pop("elf", None)
        self.__dict__.pop("debug", None)

    def function(self, address: int) -> str | None:
        if not self.elf or not self.debug:
            return None
        address -= self.bias
        if name := self.debug.function_name(address):
            return demangle(name)
        is_entry = self.elf.function_start(address) == self.elf.entry
        # Only a first frame has no return address. A library's entry point is just its first code.
        rule = self.elf.frame_rule(address) if is_entry else None
        return "_start" if rule and rule.registers[-1] is None else None


class AddressSpace:
    def __init__(self, process: Process, files: Files) -> None:
        self._process = process
        self._files = files
        self._lock = threading.Lock()
        self.images: tuple[Image, ...] = ()  # by address; replaced whole on each change

    def refresh(self) -> None:
        """Keeps what it knew of a process that is gone, whose last events may still come."""
        with self._lock:
            try:
                mappings = self._process.code_mappings()
            except OSError:
                return
            known = {image.mapping: image for image in self.images}
            # Asked afterwards, since an exit or an exec during the read cuts the list short.
            if mappings != list(known) and self._process.is_same_program():
                self.images = tuple(
                    known.get(mapping) or Image(self._process, self._files, mapping)
                    for mapping in mappings
                )

    def find(self, address: int) -> Image | None:
        images = self.images
        after = bisect_right(images, address, key=lambda image: image.mapping.start)
        return images[after - 1] if after and address < images[after - 1].mapping.end else None
