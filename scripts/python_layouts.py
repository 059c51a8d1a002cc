"""Print a row of gpufs/symbols/cpython/layouts.py from an interpreter's own headers.

Usage: python scripts/python_layouts.py PYTHON
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

ASK = "import sys, sysconfig; print(sys.version_info[1], sysconfig.get_path('include'))"

# Each field, as a C expression for each version from which it holds. None means "no such field".
FIELDS: dict[str, dict[int, str | None]] = {
    "runtime_interpreters": {9: "offsetof(_PyRuntimeState, interpreters.head)"},
    "interpreter_next": {9: "offsetof(PyInterpreterState, next)"},
    "interpreter_threads": {
        9: "offsetof(PyInterpreterState, tstate_head)",
        11: "offsetof(PyInterpreterState, threads.head)",
    },
    "thread_next": {9: "offsetof(PyThreadState, next)"},
    "thread_id": {9: "offsetof(PyThreadState, thread_id)"},
    "thread_frame": {
        9: "offsetof(PyThreadState, frame)",
        11: None,
        13: "offsetof(PyThreadState, current_frame)",
    },
    "thread_cframe": {10: "offsetof(PyThreadState, cframe)", 13: None},
    "cframe_frame": {11: "offsetof(_PyCFrame, current_frame)", 13: None},
    "cframe_previous": {
        10: "offsetof(CFrame, previous)",
        11: "offsetof(_PyCFrame, previous)",
        12: None,
    },
    "frame_previous": {
        9: "offsetof(PyFrameObject, f_back)",
        11: "offsetof(_PyInterpreterFrame, previous)",
    },
    "frame_code": {
        9: "offsetof(PyFrameObject, f_code)",
        11: "offsetof(_PyInterpreterFrame, f_code)",
        13: "offsetof(_PyInterpreterFrame, f_executable)",
    },
    "frame_instruction": {
        9: "offsetof(PyFrameObject, f_lasti)",
        11: "offsetof(_PyInterpreterFrame, prev_instr)",
        13: "offsetof(_PyInterpreterFrame, instr_ptr)",
    },
    "frame_entry": {
        11: "offsetof(_PyInterpreterFrame, is_entry)",
        12: "offsetof(_PyInterpreterFrame, owner)",
    },
    "code_name": {9: "offsetof(PyCodeObject, co_name)"},
    "code_qualname": {
        9: "offsetof(PyCodeObject, co_name)",
        11: "offsetof(PyCodeObject, co_qualname)",
    },
    "code_filename": {9: "offsetof(PyCodeObject, co_filename)"},
    "code_lines": {
        9: "offsetof(PyCodeObject, co_lnotab)",
        10: "offsetof(PyCodeObject, co_linetable)",
    },
    "code_first_line": {9: "offsetof(PyCodeObject, co_firstlineno)"},
    "code_bytecode": {11: "offsetof(PyCodeObject, co_code_adaptive)"},
    "ascii_header": {9: "sizeof(PyASCIIObject)"},
    "compact_header": {9: "sizeof(PyCompactUnicodeObject)"},
    "bytes_header": {9: "offsetof(PyBytesObject, ob_sval)"},
}

# Where `_Py_DebugOffsets` gives each field at run time, from 3.13 on.
PUBLISHED = {
    "runtime_interpreters": "runtime_state.interpreters_head",
    "interpreter_next": "interpreter_state.next",
    "interpreter_threads": "interpreter_state.threads_head",
    "thread_next": "thread_state.next",
    "thread_id": "thread_state.thread_id",
    "thread_frame": "thread_state.current_frame",
    "frame_previous": "interpreter_frame.previous",
    "frame_code": "interpreter_frame.executable",
    "frame_instruction": "interpreter_frame.instr_ptr",
    "frame_entry": "interpreter_frame.owner",
    "code_name": "code_object.name",
    "code_qualname": "code_object.qualname",
    "code_filename": "code_object.filename",
    "code_lines": "code_object.linetable",
    "code_first_line": "code_object.firstlineno",
    "code_bytecode": "code_object.co_code_adaptive",
}

PRELUDE = """
#define Py_BUILD_CORE 1
#include <Python.h>
#include <stddef.h>
#include <frameobject.h>
#include <internal/pycore_runtime.h>
#include <internal/pycore_interp.h>
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif
"""


def expressions(minor: int) -> dict[str, str]:
    found = {}
    for name, versions in FIELDS.items():
        since = max((version for version in versions if version <= minor), default=None)
        if minor >= 13 and name in PUBLISHED:
            found[f"@{name}"] = f"offsetof(_Py_DebugOffsets, {PUBLISHED[name]})"
        elif since is not None and (expression := versions[since]):
            found[name] = expression
    return found


def row(python: str) -> dict[str, int]:
    answer = subprocess.check_output([python, "-c", ASK], text=True)
    minor, include = answer.strip().split(maxsplit=1)
    wanted = expressions(int(minor))
    body = "".join(f'printf("%zu\\n", {expression});' for expression in wanted.values())
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "offsets")
        subprocess.run(
            ["cc", "-xc", "-", f"-I{include}", f"-I{include}/internal", "-o", program],
            input=f"{PRELUDE} int main(void) {{ {body} }}",
            text=True,
            check=True,
        )
        values = subprocess.check_output([program], text=True).split()
    return dict(zip(wanted, map(int, values), strict=True))


if __name__ == "__main__":
    print(json.dumps(row(sys.argv[1])))
