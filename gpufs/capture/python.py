"""Describes a process's CPython to the BPF programs."""

from gpufs.capture import abi
from gpufs.capture.abi import Anchoring
from gpufs.symbols.cpython.interpreter import Interpreter

_ANCHORING = {9: Anchoring.NONE, 10: Anchoring.CFRAME, 11: Anchoring.CFRAME_ENTRY}


def encode_layout(interpreter: Interpreter) -> abi.PythonLayout:
    offsets = dict(interpreter.layout)
    del offsets["runtime_interpreters"]
    # Reading no further than needed never strays past an object into an unmapped page.
    frame_end = max(offsets["frame_instruction"] + 8, offsets.get("frame_entry", 0) + 1)
    code_end = 8 + max(
        at for key, at in offsets.items() if key.startswith("code_") and key != "code_bytecode"
    )
    return abi.PythonLayout(
        anchoring=_ANCHORING.get(interpreter.minor, Anchoring.SHIM),
        frame_bytes=frame_end,
        code_bytes=code_end,
        **offsets,
    )
