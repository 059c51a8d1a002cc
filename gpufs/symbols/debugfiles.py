"""Finds a stripped file's separate debug file, where gdb would. Nothing is downloaded."""

import os
import zlib
from collections.abc import Callable, Iterator

from gpufs.symbols.elf import Elf

_DEBUG_ROOT = "/usr/lib/debug"
_CHUNK = 1 << 20
_LARGEST_CHECKSUMMED = 1 << 30


def _checksum(elf: Elf) -> bytes:
    crc = 0
    for offset in range(0, min(elf.size, _LARGEST_CHECKSUMMED), _CHUNK):
        crc = zlib.crc32(elf.read(offset, _CHUNK), crc)
    return crc.to_bytes(4, "little")


def _places(elf: Elf, path: str, link: str) -> Iterator[str]:
    if elf.build_id:
        yield f"{_DEBUG_ROOT}/.build-id/{elf.build_id[:2]}/{elf.build_id[2:]}.debug"
    if link:
        folder = os.path.dirname(path)
        for place in (folder, f"{folder}/.debug", _DEBUG_ROOT + folder):
            yield f"{place}/{link}"


def find_debug_file(elf: Elf, path: str, open_file: Callable[[str], int]) -> Elf | None:
    if elf.has_section(".symtab"):
        return None
    link = elf.section(".gnu_debuglink")[1]
    for place in _places(elf, path, os.fsdecode(link.partition(b"\0")[0])):
        try:
            found = Elf(open_file(place))
        except OSError:
            continue
        if found.has_section(".symtab") and (
            found.build_id == elf.build_id if elf.build_id else _checksum(found) == link[-4:]
        ):
            return found
    return None
