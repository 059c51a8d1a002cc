"""Names of the Linux kernel's functions."""

from array import array
from bisect import bisect_right
from contextlib import suppress

HIDDEN = "[kernel]"


class Kallsyms:
    def __init__(self) -> None:
        rows: list[bytes] = []
        with suppress(OSError), open("/proc/kallsyms", "rb") as file:
            # Without CAP_SYSLOG every address reads as zero.
            rows = sorted(row for row in file if row[17:18] in b"tTwW" and row[:1] != b"0")
        self._addresses = array("Q", (int(row[:16], 16) for row in rows))
        self._ends = array("I", [0])
        self._names = bytearray()  # a tenth of the size of a list of strings
        for row in rows:
            self._names += row[19:].split()[0]
            self._ends.append(len(self._names))

    def name(self, address: int) -> str:
        after = bisect_right(self._addresses, address)
        if not after:
            return HIDDEN
        return self._names[self._ends[after - 1] : self._ends[after]].decode(errors="replace")
