"""Recordings: the `samples` stream, gzipped or not."""

import codecs
import itertools
import time
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from gpufs import text
from gpufs.errors import GpufsError
from gpufs.profile.builder import Builder
from gpufs.profile.model import Profile

_CHUNK = 1 << 16
_GZIP = zlib.MAX_WBITS | 16
_GZIP_MAGIC = b"\x1f\x8b"
# The profile's own cost matters more than the last few percent of size.
_LEVEL = 3
_FLUSH_SECONDS = 0.5


class RecordingWriter:
    """Flushes often, so that a recording whose writer is killed opens up to the cut."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._compressor = zlib.compressobj(_LEVEL, wbits=_GZIP)
        self._flush_at = 0.0

    def write(self, data: bytes) -> None:
        self._file.write(self._compressor.compress(data))
        if time.monotonic() >= self._flush_at:
            self._flush_at = time.monotonic() + _FLUSH_SECONDS
            self._file.write(self._compressor.flush(zlib.Z_SYNC_FLUSH))
            self._file.flush()

    def finish(self) -> None:
        self._file.write(self._compressor.flush())
        self._file.flush()


def _inflate(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Gives all that comes before a cut, which the gzip module would not."""
    inflater = zlib.decompressobj(_GZIP)
    for data in chunks:
        while data:
            if inflater.eof:
                inflater = zlib.decompressobj(_GZIP)
            yield inflater.decompress(data, 16 * _CHUNK)
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    yield inflater.flush()
    if not inflater.eof:
        raise EOFError


def _contents(file: BinaryIO, first: bytes) -> Iterator[bytes]:
    chunks = itertools.chain([first], iter(lambda: file.read(_CHUNK), b""))
    if first.startswith(_GZIP_MAGIC):
        return _inflate(chunks)
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # PowerShell's `>`
        return (each.encode() for each in codecs.iterdecode(chunks, "utf-16", "replace"))
    return chunks


def read_recording(file: BinaryIO, name: str) -> Profile:
    builder, damage = Builder(name), None
    if not (first := file.read(_CHUNK)):
        raise GpufsError(f"{name} is empty", "Record it again with `gprofile -p PID -o FILE`.")
    try:
        for data in _contents(file, first):
            builder.feed(data)
    except zlib.error:
        damage = "is damaged"
    except EOFError:
        damage = "was truncated"
    if damage and not builder.has_begun:
        raise GpufsError(f"{name} {damage} at its very start", "Copy or record it again.")
    profile = builder.finish()
    if damage or not builder.ended:
        profile.notes.append(
            f"{name} {damage or 'was truncated'}, so this is the {text.duration(profile.duration_ns)}"
            " that could be read. Copy or record it again for the rest."
        )
    return profile
