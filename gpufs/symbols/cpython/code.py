"""Decodes code objects from a target's memory, and names their frames."""

import struct
from dataclasses import dataclass, field

from gpufs.records import Frame
from gpufs.sources.process import Process
from gpufs.symbols.cpython.interpreter import Interpreter
from gpufs.symbols.cpython.lines import line_at
from gpufs.symbols.cpython.qualnames import qualified_names
from gpufs.symbols.memory import Snapshot

MAX_SOURCE_BYTES = 1 << 20
_MAX_CHARACTERS = 1024
_MAX_LINE_TABLE = 1 << 20
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}
_UNREADABLE = "[unreadable]"


@dataclass
class _Code:
    name: str
    file: str
    first_line: int
    lines: bytes
    frames: dict[int, Frame] = field(default_factory=dict)


class PythonCode:
    """The code objects seen in one process, by the ids that BPF gives them."""

    def __init__(self, process: Process, interpreter: Interpreter) -> None:
        self.interpreter = interpreter
        self._process = process
        self._codes: dict[int, _Code] = {}
        self._earlier: dict[int, _Code] = {}
        self._qualified: dict[str, dict[tuple[str, int], str]] = {}

    def _read(self, memory: Snapshot, address: int, size: int) -> bytes:
        """BPF cannot read a page that the target has never touched, but /proc can."""
        data = memory.read(address, size)
        return data + self._process.read_memory(address + len(data), size - len(data))

    def _string(self, memory: Snapshot, address: int) -> str:
        try:
            length, _, state = struct.unpack("QQB", self._read(memory, address + 16, 17))
            width, is_compact, is_ascii = state >> 2 & 7, state >> 5 & 1, state >> 6 & 1
            header = self.interpreter.layout["ascii_header" if is_ascii else "compact_header"]
            data = self._read(memory, address + header, min(length, _MAX_CHARACTERS) * width)
            return data.decode(_ENCODINGS[width], "surrogatepass") if is_compact else _UNREADABLE
        except (struct.error, KeyError, UnicodeError):
            return _UNREADABLE

    def _bytes(self, memory: Snapshot, address: int) -> bytes:
        length = int.from_bytes(self._read(memory, address + 16, 8), "little")
        start = address + self.interpreter.layout["bytes_header"]
        return self._read(memory, start, min(length, _MAX_LINE_TABLE))

    def learn(
        self, memory: Snapshot, code_id: int, name: int, file: int, lines: int, first_line: int
    ) -> None:
        """`name`, `file` and `lines` are the addresses of those objects."""
        self._codes[code_id] = _Code(
            self._string(memory, name),
            self._string(memory, file),
            first_line,
            self._bytes(memory, lines),
        )

    def make_room(self) -> None:
        """Forgets what was learnt before the previous call."""
        self._earlier, self._codes = self._codes, {}

    def _qualify(self, code: _Code) -> str:
        if self.interpreter.minor >= 11 or code.file.startswith("<"):
            return code.name
        if code.file not in self._qualified:
            source = self._process.read_named(code.file, MAX_SOURCE_BYTES)
            self._qualified[code.file] = qualified_names(source or b"")
        return self._qualified[code.file].get((code.name, code.first_line), code.name)

    def frame(self, code_id: int, instruction: int) -> Frame | None:
        """None for a frame that the interpreter made for its own use."""
        code = self._codes.get(code_id) or self._earlier.get(code_id)
        if not code:
            return Frame("python", _UNREADABLE, _UNREADABLE)
        if code.name == code.file == "__init__":  # 3.13 calls constructors through this
            return None
        if instruction not in code.frames:
            minor = self.interpreter.minor
            offset = instruction * 2 if minor == 10 else instruction
            line = line_at(minor, code.lines, code.first_line, offset)
            code.frames[instruction] = Frame("python", self._qualify(code), code.file, line)
        return code.frames[instruction]
