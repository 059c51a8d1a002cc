"""gpufs/capture/abi.py against bpf/abi.h, as the C compiler sees it."""

import ctypes
import enum
import re
import subprocess

from harness import REPOSITORY, program

from gpufs.capture import abi
from gpufs.capture.calls import DIRECTIONS, NUMBERED

PREFIXES = {
    "CallKind": "CALL",
    "Anchoring": "ANCHOR",
    "RuleKind": "RULE",
    "RecordType": "RECORD",
    "StackFlags": "STACK",
}


def claims():
    for name, kind in vars(abi).items():
        if name in PREFIXES and issubclass(kind, enum.Enum):
            yield from (f"{PREFIXES[name]}_{each.name} == {each.value}" for each in kind)
        elif isinstance(kind, type) and kind.__base__ is ctypes.Structure:
            snake = re.sub(r"(?<=.)([A-Z])", r"_\1", name).lower()
            spelt = f"{'union' if name == 'Operand' else 'struct'} {snake}"
            yield f"sizeof({spelt}) == {ctypes.sizeof(kind)}"
            for field, _ in kind._fields_:
                yield f"__builtin_offsetof({spelt}, {field}) == {getattr(kind, field).offset}"
    yield f"sizeof(struct key) == {abi.KEY.size}"
    yield f"sizeof(struct sum_key) == {abi.SUM_KEY.size} && sizeof(struct sum) == {abi.SUM.size}"
    yield f"sizeof(struct event) == {abi.HEAD.size + abi.VALUES.size}"
    yield f"sizeof(struct stack_head) == {abi.HEAD.size + abi.STACK_TOP.size}"
    yield f"MAX_CONTEXTS == {abi.MAX_CONTEXTS} && MAX_NATIVE_FRAMES == {abi.MAX_NATIVE_FRAMES}"
    yield f"MAX_CALLS > {max(NUMBERED)} && DIRECTIONS == {len(DIRECTIONS)}"
    yield from (f"{each.name} == {n}" for n, each in enumerate(DIRECTIONS[:3]))


def test_the_mirror_matches_the_header():
    source = "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims())
    assert source.count("offsetof") > 80
    compiler = [program("cc"), "-fsyntax-only", "-include", REPOSITORY / "bpf/abi.h", "-xc", "-"]
    done = subprocess.run(compiler, input=source, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
