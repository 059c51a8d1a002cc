"""CPython's three formats of line table. Offsets are in bytes of bytecode."""

import struct
from collections.abc import Iterator

_NO_LINE = -128
_ONE_LINE, _NO_COLUMNS, _LONG, _NO_LOCATION = 10, 13, 14, 15

Spans = Iterator[tuple[int, int | None]]  # each stretch's length, and its distance from line one


def _pairs(table: bytes) -> Iterator[tuple[int, int]]:
    return struct.iter_unpack("Bb", table[: len(table) // 2 * 2])


def _spans_39(table: bytes) -> Spans:
    line = 0
    for length, step in _pairs(table):
        yield length, line
        line += step
    yield 1 << 32, line


def _spans_310(table: bytes) -> Spans:
    line = 0
    for length, step in _pairs(table):
        line += 0 if step == _NO_LINE else step
        yield length, None if step == _NO_LINE else line


def _signed_varint(data: bytes) -> int:
    value = 0
    for place, byte in enumerate(data):
        value |= (byte & 63) << 6 * place
        if not byte & 64:
            break
    return -(value >> 1) if value & 1 else value >> 1


def _spans_311(table: bytes) -> Spans:
    line = 0
    for at, byte in enumerate(table):
        if not byte & 128:  # only an entry's first byte has the top bit
            continue
        form = byte >> 3 & 15
        if form in (_NO_COLUMNS, _LONG):
            line += _signed_varint(table[at + 1 : at + 7])
        elif _ONE_LINE <= form < _NO_COLUMNS:
            line += form - _ONE_LINE
        yield 2 * ((byte & 7) + 1), None if form == _NO_LOCATION else line


def line_at(minor: int, table: bytes, first_line: int, offset: int) -> int:
    """0 when the instruction has no line."""
    if offset < 0:  # the frame has not started
        return first_line
    end = 0
    for length, distance in {9: _spans_39, 10: _spans_310}.get(minor, _spans_311)(table):
        end += length
        if offset < end:
            return 0 if distance is None else max(first_line + distance, 0)
    return 0
