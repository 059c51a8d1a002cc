import argparse
import dataclasses
import enum
import os
import sys
import types
from pathlib import Path

import pytest

from gpufs.symbols import x86
from gpufs.symbols.cpython.lines import line_at
from gpufs.symbols.cpython.qualnames import qualified_names
from gpufs.symbols.demangle import demangle
from gpufs.symbols.elf import Elf


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("main", "main"),
        ("_PyEval_EvalFrameDefault.cold", "_PyEval_EvalFrameDefault"),
        ("_ZN2at6native5addmmERKNS_6TensorES3_", "at::native::addmm"),
        ("_ZNK6engine6SolverIfE4stepEfi.isra.0", "engine::Solver<float>::step"),
        ("_Z3maxIiET_S0_S0_", "max<int>"),
        ("_ZN12_GLOBAL__N_14workEv", "(anonymous namespace)::work"),
        ("_ZN1AclEi", "A::operator()"),
        ("_ZlsRSoRK1A", "operator<<"),
        ("_ZN1AltIiEEbT_", "A::operator< <int>"),
        ("_Znwm", "operator new"),
        ("_ZZ4mainENKUlvE_clEv", "main::{lambda()#1}::operator()"),
        ("_ZZNK1A1fEvENKUliE_clEi", "A::f() const::{lambda(int)#1}::operator()"),
        ("_Znonsense", "_Znonsense"),
    ],
)
def test_cpp_names_lose_their_signature(symbol, name):
    assert demangle(symbol) == name


@pytest.mark.parametrize(
    ("code", "offset"),
    [
        ("55 4889e5", 0),  # push
        ("f30f1efa 55", 4),  # endbr64; push
        ("488b0561770000 53", 7),  # a load into rax; push
        ("85ff 7400 c3", 2),  # test; je
        ("4889fe 53", 0),  # an argument is overwritten first
        ("4883ec08 53", 0),  # the stack pointer moves first
        ("48890424 53", 0),  # the return address is overwritten first
        ("31c0 85ff 75fc c3", 0),  # the jump is the end of a loop
        ("", 0),
    ],
)
def test_a_probe_moves_only_past_instructions_that_change_nothing_it_reads(code, offset):
    assert x86.cheap_probe_offset(bytes.fromhex(code)) == offset


def code_objects(module):
    pending = [compile(Path(module.__file__).read_bytes(), "source", "exec")]
    while pending:
        yield (code := pending.pop())
        pending += (each for each in code.co_consts if isinstance(each, types.CodeType))


def test_lines_are_those_that_this_python_decodes():
    for code in code_objects(dataclasses):
        table = code.co_linetable
        for start, _, line in code.co_lines():
            assert line_at(sys.version_info.minor, table, code.co_firstlineno, start) == (line or 0)


@pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="3.11 names as 3.10 does, and records it"
)
@pytest.mark.parametrize("module", [argparse, dataclasses, enum])
def test_qualified_names_from_source_are_the_compilers(module):
    found = qualified_names(Path(module.__file__).read_bytes())
    for code in list(code_objects(module))[1:]:
        assert found[code.co_name, code.co_firstlineno] == code.co_qualname


def test_source_that_does_not_parse_gives_no_names():
    assert qualified_names(b"def f(:\0") == qualified_names(b"(" * 100000) == {}


@pytest.mark.parametrize("size", [0, 10, 64, 700, 5000, 30000])
def test_a_truncated_elf_file_gives_nothing_or_an_error(tmp_path, size):
    (tmp_path / "cut").write_bytes(Path("/bin/sh").read_bytes()[:size])
    try:
        elf = Elf(os.open(tmp_path / "cut", os.O_RDONLY))
    except OSError:
        assert size < 64
        return
    assert elf.exports(("",)) == {}
    assert elf.function_name(elf.entry) is elf.source_line(elf.entry) is None
