"""Loads the compiled programs with libbpf, and reaches their maps."""

import ctypes
import errno
import mmap
import os
from collections.abc import Iterator
from ctypes import c_char_p, c_int, c_long, c_size_t, c_uint32, c_void_p
from functools import cache
from pathlib import Path

from gpufs.errors import GpufsError

_BATCH = 4096
_LONGEST_RECORD = 64 << 10
_BUSY, _DISCARDED = 1 << 31, 1 << 30


@cache
def _library() -> ctypes.CDLL:
    for soname in ("libbpf.so.1", "libbpf.so.0"):
        try:
            library = ctypes.CDLL(soname, use_errno=True)
            break
        except OSError:
            continue
    else:
        raise GpufsError("libbpf is not installed", "Install it: `apt-get install libbpf1`.")
    for name, result, *arguments in (
        ("libbpf_set_print", c_void_p, c_void_p),
        ("libbpf_get_error", c_long, c_void_p),
        ("bpf_object__open_file", c_void_p, c_char_p, c_void_p),
        ("bpf_object__load", c_int, c_void_p),
        ("bpf_object__close", None, c_void_p),
        ("bpf_object__find_map_by_name", c_void_p, c_void_p, c_char_p),
        ("bpf_object__find_program_by_name", c_void_p, c_void_p, c_char_p),
        ("bpf_program__fd", c_int, c_void_p),
        ("bpf_program__set_expected_attach_type", c_int, c_void_p, c_int),
        ("bpf_map__fd", c_int, c_void_p),
        ("bpf_map__key_size", c_uint32, c_void_p),
        ("bpf_map__value_size", c_uint32, c_void_p),
        ("bpf_map__max_entries", c_uint32, c_void_p),
        ("bpf_map__set_max_entries", c_int, c_void_p, c_uint32),
        ("bpf_map_update_elem", c_int, c_int, c_char_p, c_char_p, c_size_t),
        ("bpf_map_delete_elem", c_int, c_int, c_char_p),
        ("bpf_map_lookup_batch", c_int, c_int, *[c_void_p] * 6),
    ):
        function = getattr(library, str(name))
        function.restype, function.argtypes = result, arguments
    if not os.environ.get("GPUFS_DEBUG"):
        library.libbpf_set_print(None)
    return library


def _last_error() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Map:
    def __init__(self, pointer: int) -> None:
        self.fd: int = _library().bpf_map__fd(pointer)
        self.key_size: int = _library().bpf_map__key_size(pointer)
        self.value_size: int = _library().bpf_map__value_size(pointer)
        self.capacity: int = _library().bpf_map__max_entries(pointer)

    def put(self, key: bytes, value: bytes) -> bool:
        """False when the map is full."""
        if (len(key), len(value)) != (self.key_size, self.value_size):
            raise GpufsError("the BPF programs do not match this gpufs", "Install gpufs again.")
        return not _library().bpf_map_update_elem(self.fd, key, value, 0)

    def remove(self, key: bytes) -> None:
        _library().bpf_map_delete_elem(self.fd, key)

    def items(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        keys = ctypes.create_string_buffer(_BATCH * self.key_size)
        values = ctypes.create_string_buffer(_BATCH * self.value_size)
        position = ctypes.create_string_buffer(8)
        after, finished = None, False
        while not finished:
            count = c_uint32(_BATCH)
            finished = _library().bpf_map_lookup_batch(
                self.fd, after, position, keys, values, ctypes.byref(count), None
            )
            if finished and ctypes.get_errno() != errno.ENOENT:
                raise _last_error()
            after, all_keys, all_values = position, keys.raw, values.raw
            for index in range(count.value):
                if all_keys.startswith(prefix, at := index * self.key_size):
                    start = index * self.value_size
                    value = all_values[start : start + self.value_size]
                    yield all_keys[at : at + self.key_size], value


class Ring:
    """Reads a ring buffer in batches. libbpf's reader would call Python for every record, and
    not return while records keep coming."""

    def __init__(self, ring: Map) -> None:
        self.fd = ring.fd
        self._size = ring.capacity
        self._consumer = memoryview(mmap.mmap(ring.fd, mmap.PAGESIZE)).cast("Q")
        # Past its end the kernel maps the data again, so that no record wraps.
        length = mmap.PAGESIZE + self._size + _LONGEST_RECORD
        self._data = mmap.mmap(ring.fd, length, prot=mmap.PROT_READ, offset=mmap.PAGESIZE)
        self._producer = memoryview(self._data).cast("Q")
        self._lengths = memoryview(self._data).cast("I")

    @property
    def written(self) -> int:
        return self._producer[0]

    @property
    def consumed(self) -> int:
        return self._consumer[0]

    def take(self, most: int) -> list[bytes]:
        position, end, records = self.consumed, self.written, list[bytes]()
        while position < end and len(records) < most:
            at = mmap.PAGESIZE + position % self._size
            length = self._lengths[at // 4]
            if length & _BUSY:
                break
            if not length & _DISCARDED:
                records.append(self._data[at + 8 : at + 8 + length])
            position += ((length & ~_DISCARDED) + 15) & ~7
        self._consumer[0] = position
        return records


class BpfObject:
    """Raises OSError when the kernel refuses it."""

    def __init__(self, path: Path, sizes: dict[str, int], attach_types: dict[str, int]) -> None:
        library = _library()
        self._object = library.bpf_object__open_file(bytes(path), None)
        if not self._object or library.libbpf_get_error(self._object):
            raise _last_error()
        for name, size in sizes.items():
            library.bpf_map__set_max_entries(self._find("map", name), size)
        for name, kind in attach_types.items():
            library.bpf_program__set_expected_attach_type(self._find("program", name), kind)
        if code := -library.bpf_object__load(self._object):
            self.close()
            raise OSError(code, os.strerror(code))

    def _find(self, kind: str, name: str) -> int:
        find = getattr(_library(), f"bpf_object__find_{kind}_by_name")
        return int(find(self._object, name.encode()))

    def map(self, name: str) -> Map:
        return Map(self._find("map", name))

    def program(self, name: str) -> int:
        return int(_library().bpf_program__fd(self._find("program", name)))

    def close(self) -> None:
        _library().bpf_object__close(self._object)
