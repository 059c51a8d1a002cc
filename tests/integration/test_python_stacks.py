"""Python frames on real interpreters, against what each interpreter says of itself."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter

import pytest
from harness import CONDA, PROGRAMS, REPOSITORY, SYSTEM_PYTHON, amount, folded, require

from gpufs.symbols.cpython.layouts import LAYOUTS

VERSIONS = [f"3.{minor}" for minor in range(9, 15)]


def conda_python(version):
    path = CONDA / f"python-{version}/bin/python"
    require(path.exists(), f"conda-forge's Python {version}; see scripts/install-conda-packages")
    return path


def build(kind, version, folder):
    """The interpreter to run, and its environment."""
    if kind == "debian":
        return SYSTEM_PYTHON, {}
    original, made = conda_python(version), folder / "python"
    prefix = original.parent.parent
    if kind == "conda":
        return original, {}
    if kind == "stripped":
        shutil.copy(original, made)
        subprocess.run(["strip", made], check=True)
    else:
        main = "int Py_BytesMain(int, char **); int main(int c, char **v) { return Py_BytesMain(c, v); }"
        link = [f"-L{prefix}/lib", f"-lpython{version}", f"-Wl,-rpath,{prefix}/lib"]
        subprocess.run(["cc", "-xc", "-", "-o", made, *link], input=main, text=True, check=True)
    return made, {"PYTHONHOME": str(prefix)}


def python_frames(stack):
    """Each as its plain name, file and line, down to the program's `launch`."""
    frames = [frame[4:].rsplit(":", 2) for frame in stack if frame.startswith("py::")]
    assert [frame[0] for frame in frames[-2:]] == ["launch", "Device.launch"]
    return tuple((name.rpartition(".")[2], file, int(line)) for name, file, line in frames[:-2])


@pytest.mark.parametrize(
    ("kind", "version"),
    [("debian", ""), ("stripped", "3.9"), ("stripped", "3.14")]
    + [(kind, version) for version in VERSIONS for kind in ("conda", "libpython")],
)
def test_frames_match_the_interpreters_own(privileged, tmp_path, kind, version):
    python, env = build(kind, version, tmp_path)
    settings = [f"{key}={value}" for key, value in env.items()]
    command = "env", *settings, python, PROGRAMS / "python_stacks.py", tmp_path / "truth"
    stacks = folded("-w", "launches", "--lines", "--", *command)

    truth = Counter(
        tuple((name, os.path.basename(file), line) for name, file, line in stack)
        for stack in json.loads((tmp_path / "truth").read_text())
    )
    found = Counter()
    for stack, count in stacks.items():
        found[python_frames(stack)] += count
    assert found == truth

    assert amount(stacks, "[truncated]") == 0
    assert amount(stacks, ";_start;") == stacks.total() - 1  # the thread's
    assert amount(stacks, "py::Model.Layer.__init__:") == 20
    sorting = [s for s in stacks if any("py::Model.forward.<locals>.key:" in frame for frame in s)]
    assert sum(stacks[stack] for stack in sorting) == 21
    for stack in sorting:
        outer, inner = (i for i, frame in enumerate(stack) if frame.startswith("py::Model.forward"))
        last = max(i for i, frame in enumerate(stack) if frame.startswith("py::"))
        assert inner - outer > 2  # `sorted` is native
        assert stack.index("ffi_call") > last
        for at in (inner - 1, stack.index(next(f for f in stack if f.startswith("py::"))) - 1):
            assert stack[at] in ("_PyEval_EvalFrameDefault", "[python]")


@pytest.mark.parametrize("version", VERSIONS)
def test_layouts_are_those_of_the_real_headers(version):
    script = [sys.executable, REPOSITORY / "scripts/python_layouts.py", conda_python(version)]
    assert json.loads(subprocess.check_output(script)) == LAYOUTS[int(version[2:])]


def test_a_stack_too_deep_to_read_says_so(puppet, record):
    child = puppet()
    child.do("def down(n): return down(n - 1) if n else d.launch()")
    with record(child) as recording:
        child.do("down(900); d.finish()")
    ((stack, _),) = recording.folded("launches").items()
    assert stack[1] == "_start" or stack[1] == "[truncated]"
    assert "[more Python frames]" in stack
    assert stack.count("py::down:<string>") > 400
