"""Where each CPython 3.x keeps the fields that are read from outside, on x86-64.

scripts/python_layouts.py prints a row from an interpreter's headers. A key that starts with `@`
gives not the offset, but where `_Py_DebugOffsets` holds it in the running process.
"""

# fmt: off
LAYOUTS: dict[int, dict[str, int]] = {
    9: {
        "runtime_interpreters": 32, "interpreter_next": 0, "interpreter_threads": 8,
        "thread_next": 8, "thread_id": 176, "thread_frame": 24, "frame_previous": 24,
        "frame_code": 32, "frame_instruction": 104, "code_name": 112, "code_qualname": 112,
        "code_filename": 104, "code_lines": 120, "code_first_line": 40, "ascii_header": 48,
        "compact_header": 72, "bytes_header": 32,
    },
    10: {
        "runtime_interpreters": 32, "interpreter_next": 0, "interpreter_threads": 8,
        "thread_next": 8, "thread_id": 176, "thread_frame": 24, "thread_cframe": 48,
        "cframe_previous": 8, "frame_previous": 24, "frame_code": 32, "frame_instruction": 96,
        "code_name": 112, "code_qualname": 112, "code_filename": 104, "code_lines": 120,
        "code_first_line": 40, "ascii_header": 48, "compact_header": 72, "bytes_header": 32,
    },
    11: {
        "runtime_interpreters": 40, "interpreter_next": 0, "interpreter_threads": 16,
        "thread_next": 8, "thread_id": 152, "thread_cframe": 56, "cframe_frame": 8,
        "cframe_previous": 16, "frame_previous": 48, "frame_code": 32, "frame_instruction": 56,
        "frame_entry": 68, "code_name": 120, "code_qualname": 128, "code_filename": 112,
        "code_lines": 136, "code_first_line": 72, "code_bytecode": 184, "ascii_header": 48,
        "compact_header": 72, "bytes_header": 32,
    },
    12: {
        "runtime_interpreters": 40, "interpreter_next": 0, "interpreter_threads": 72,
        "thread_next": 8, "thread_id": 136, "thread_cframe": 56, "cframe_frame": 0,
        "frame_previous": 8, "frame_code": 0, "frame_instruction": 56, "frame_entry": 70,
        "code_name": 120, "code_qualname": 128, "code_filename": 112, "code_lines": 136,
        "code_first_line": 68, "code_bytecode": 192, "ascii_header": 40, "compact_header": 56,
        "bytes_header": 32,
    },
    13: {
        "@runtime_interpreters": 40, "@interpreter_next": 64, "@interpreter_threads": 72,
        "@thread_next": 168, "@thread_id": 192, "@thread_frame": 184, "@frame_previous": 232,
        "@frame_code": 240, "@frame_instruction": 248, "@frame_entry": 264, "@code_name": 288,
        "@code_qualname": 296, "@code_filename": 280, "@code_lines": 304,
        "@code_first_line": 312, "@code_bytecode": 344, "ascii_header": 40,
        "compact_header": 56, "bytes_header": 32,
    },
    14: {
        "@runtime_interpreters": 40, "@interpreter_next": 64, "@interpreter_threads": 72,
        "@thread_next": 192, "@thread_id": 216, "@thread_frame": 208, "@frame_previous": 256,
        "@frame_code": 264, "@frame_instruction": 272, "@frame_entry": 288, "@code_name": 328,
        "@code_qualname": 336, "@code_filename": 320, "@code_lines": 344,
        "@code_first_line": 352, "@code_bytecode": 384, "ascii_header": 40,
        "compact_header": 56, "bytes_header": 32,
    },
}
# fmt: on
