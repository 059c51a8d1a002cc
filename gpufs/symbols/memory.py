"""Pieces of a target's memory, copied at one moment."""

import mmap

_PAGE = mmap.PAGESIZE


class Snapshot:
    def __init__(self) -> None:
        self._pages: dict[int, list[tuple[int, bytes]]] = {}

    def add(self, address: int, data: bytes) -> None:
        """A piece never crosses a page. A later one hides an earlier one."""
        self._pages.setdefault(address // _PAGE, []).insert(0, (address, data))

    def read(self, address: int, size: int) -> bytes:
        """Stops short at the first byte that was not copied."""
        found = b""
        while len(found) < size:
            at = address + len(found)
            for start, data in self._pages.get(at // _PAGE, ()):
                if 0 <= at - start < len(data):
                    found += data[at - start : address + size - start]
                    break
            else:
                break
        return found

    def word(self, address: int) -> int | None:
        data = self.read(address, 8)
        return int.from_bytes(data, "little") if len(data) == 8 else None
