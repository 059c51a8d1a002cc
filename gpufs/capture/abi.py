"""The mirror of bpf/abi.h, which explains the fields."""

import struct
from ctypes import Structure, c_int16, c_int32, c_uint8, c_uint16, c_uint32, c_uint64
from enum import IntEnum, IntFlag, auto
from typing import Any

MAX_CONTEXTS = 4096
MAX_NATIVE_FRAMES = 512
UNKNOWN_SIZE = (1 << 64) - 1


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class CallKind(IntEnum):
    LAUNCH = auto()
    COPY = auto()
    COMMAND = auto()
    WAIT = auto()
    ALLOC = auto()
    RETAIN = auto()
    FREE = auto()
    NAME_KERNEL = auto()
    CLONE_KERNEL = auto()
    CREATE_KERNELS = auto()
    COMMAND_MADE = auto()
    COMMAND_STARTED = auto()
    COMMAND_ENDED = auto()
    OPEN = auto()
    QUEUE_FREES = auto()


class Anchoring(IntEnum):
    NONE = 0
    CFRAME = 1
    CFRAME_ENTRY = 2
    SHIM = 3


class RuleKind(IntEnum):
    SP = auto()
    BP = auto()
    ROOT = auto()
    DEAD_END = auto()


class RecordType(IntEnum):
    LAUNCH = auto()
    COPY = auto()
    ALLOC = auto()
    FREE = auto()
    WAIT = auto()
    RUN = auto()
    HOST_SAMPLE = auto()
    DEVICE_SAMPLE = auto()
    CODE = auto()
    MEMORY = auto()
    KERNEL_NAME = auto()
    KERNEL_GUESS = auto()
    STACK = auto()


class StackFlags(IntFlag):
    WHOLE = auto()
    COPIED = auto()
    PYTHON_CUT = auto()
    INTERRUPTED = auto()


class Operand(Structure):
    _fields_ = _fields(c_uint8, "argument width indirect offset")


class Call(Structure):
    _fields_ = [
        *_fields(c_uint8, "kind direction returns reach"),
        ("handle", Operand),
        ("size", Operand * 3),
        ("count", Operand),
        ("grid", Operand * 3),
        ("block", Operand * 3),
        ("flag", Operand),
        ("flag_mask", c_uint32),
    ]


class PythonLayout(Structure):
    _fields_ = _fields(
        c_uint16,
        """anchoring interpreter_next interpreter_threads thread_next thread_id thread_frame
        thread_cframe cframe_frame cframe_previous frame_previous frame_code frame_instruction
        frame_entry frame_bytes code_name code_qualname code_filename code_lines code_first_line
        code_bytecode code_bytes ascii_header compact_header bytes_header""",
    )


class Counters(Structure):
    _fields_ = [
        *_fields(
            c_uint64,
            """opened_first launches device_ns busy_ns busy_since running strangers summed
            sync_calls sync_wait_ns alloc_calls alloc_bytes free_calls live_bytes
            unsized_allocations copy_calls unsized_copies""",
        ),
        ("copy_bytes", c_uint64 * 4),
        *_fields(c_uint64, "lost_ring lost_stacks lost_allocations lost_tables"),
    ]


class Context(Structure):
    _fields_ = [
        *_fields(c_uint32, "serial pid profiling timed"),
        *_fields(c_uint64, "generation exec_id codes_freed interpreters"),
        ("python", PythonLayout),
        ("counters", Counters),
    ]


class Rule(Structure):
    _fields_ = [("cfa_offset", c_int32), ("bp_offset", c_int16), ("kind", c_uint16)]


class KernelTotals(Structure):
    _fields_ = [*_fields(c_uint64, "launches device_ns"), *_fields(c_uint64 * 3, "grid block")]


class Allocation(Structure):
    _fields_ = _fields(c_uint64, "bytes references call")


class Command(Structure):
    _fields_ = _fields(c_uint64, "queued started stack kernel work call")


class Pending(Structure):
    _fields_ = [
        *_fields(c_uint64, "since stack handle bytes"),
        ("tid", c_uint32),
        *_fields(c_uint16, "call flagged"),
    ]


# These are read for every record, and `struct` is several times as fast as ctypes.
KEY = struct.Struct("QQ")
SUM_KEY, SUM = struct.Struct("QQQII"), struct.Struct("QQ")
HEAD = struct.Struct("HHII4xQQ")
VALUES = struct.Struct("7Q")
STACK_TOP = struct.Struct("4H17Q4Q4Q")  # what follows the head
