"""Recognises a process's CPython by what it exports, whether static or a libpython."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from gpufs.sources.process import Process
from gpufs.symbols import x86
from gpufs.symbols.cpython.layouts import LAYOUTS
from gpufs.symbols.space import Image

_RUNTIME, _VERSION, _EVALUATOR = "_PyRuntime", "Py_Version", "_PyEval_EvalFrameDefault"
# Before Py_Version, each release is known by a function that it added.
_FIRST_EXPORTED = {10: "PyIter_Send", 9: "PyCMethod_New"}
_DEBUG_BUILD = "_Py_NegativeRefcount"
_CODE_TYPE, _DEALLOCATOR_AT = "PyCode_Type", 48
EXPORTS = (_RUNTIME, _VERSION, _EVALUATOR, _CODE_TYPE, _DEBUG_BUILD, *_FIRST_EXPORTED.values())

_COOKIE = b"xdebugpy"
_DEBUG_OFFSETS_BYTES = 512
_LONGEST_EVALUATOR = 1 << 20


class UnsupportedPythonError(Exception):
    pass


@dataclass(frozen=True)
class Interpreter:
    image: Image
    minor: int
    layout: dict[str, int]
    code_deallocator: int  # the function's address in the file

    @property
    def interpreters(self) -> int:
        """The address of the head of its list of interpreters."""
        runtime = self.image.bias + self.image.exports[_RUNTIME].address
        return runtime + self.layout["runtime_interpreters"]

    @cached_property
    def _evaluator_starts(self) -> set[int | None]:
        """The bytecode loop and its cold part, which a stripped build leaves unnamed."""
        elf = self.image.elf
        if not elf or _EVALUATOR not in self.image.exports:
            return set()
        start, size = self.image.exports[_EVALUATOR]
        code = elf.read_code(start, min(size, _LONGEST_EVALUATOR))
        targets = x86.jump_targets(code, start, conditional_only=True)
        return {elf.function_start(address) for address in {start, *targets}} - {None}

    def is_evaluating(self, address: int) -> bool:
        image = self.image
        if not image.mapping.start <= address < image.mapping.end or not image.elf:
            return False
        return image.elf.function_start(address - image.bias) in self._evaluator_starts


def _minor_version(process: Process, image: Image) -> int:
    if version := image.exports.get(_VERSION):
        return (process.read_memory(image.bias + version.address, 4) + bytes(4))[2]
    return next((minor for minor, name in _FIRST_EXPORTED.items() if name in image.exports), 0)


def _layout(process: Process, image: Image, minor: int) -> dict[str, int]:
    published = b""
    if minor >= 13:
        runtime = image.bias + image.exports[_RUNTIME].address
        published = process.read_memory(runtime, _DEBUG_OFFSETS_BYTES)
        if len(published) < _DEBUG_OFFSETS_BYTES or not published.startswith(_COOKIE):
            raise UnsupportedPythonError(f"Python 3.{minor} does not publish its layout")
        if struct.unpack_from("Q", published, 16)[0]:
            raise UnsupportedPythonError("free-threaded Python is not supported")
    return {
        key.lstrip("@"): struct.unpack_from("H", published, at)[0] if key[0] == "@" else at
        for key, at in LAYOUTS[minor].items()
    }


def _deallocator(process: Process, image: Image) -> int:
    kind = image.exports.get(_CODE_TYPE)
    word = process.read_memory(image.bias + kind.address + _DEALLOCATOR_AT, 8) if kind else b""
    address = int.from_bytes(word, "little")
    if not image.mapping.start <= address < image.mapping.end:
        raise UnsupportedPythonError("its type of code objects cannot be read")
    return address - image.bias


def find_interpreter(process: Process, images: Iterable[Image]) -> Interpreter | None:
    """A static Python may also map a libpython that it never runs. It lies lower in memory."""
    image = next((image for image in images if _RUNTIME in image.exports), None)
    if not image:
        return None
    minor = _minor_version(process, image)
    if minor not in LAYOUTS:
        which = f"Python 3.{minor}" if minor else "this Python"
        raise UnsupportedPythonError(f"{which} is not among 3.{min(LAYOUTS)} to 3.{max(LAYOUTS)}")
    if minor < 13 and _DEBUG_BUILD in image.exports:
        raise UnsupportedPythonError("debug builds of Python before 3.13 are not supported")
    return Interpreter(image, minor, _layout(process, image, minor), _deallocator(process, image))
