"""Native stacks of code built with no frame pointers."""

import shutil
import subprocess
import time

import pytest
from harness import PROGRAMS, amount, folded, program

LAUNCH = "library_launch;hidden_helper;clEnqueueNDRangeKernel;-"


@pytest.fixture
def native(privileged, tmp_path):
    compiler = [program("c++"), "-O2", "-g", "-fomit-frame-pointer", PROGRAMS / "native.cpp"]
    library = [
        "-DLIBRARY",
        "-shared",
        "-fPIC",
        "-fvisibility=hidden",
        "-lOpenCL",
        "-o",
        "libwork.so",
    ]
    subprocess.run([*compiler, *library], cwd=tmp_path, check=True)
    link = ["-L.", "-lwork", f"-Wl,-rpath,{tmp_path}", "-pthread", "-o", "app"]
    subprocess.run([*compiler, *link], cwd=tmp_path, check=True)
    return tmp_path


def objcopy(folder, *arguments):
    subprocess.run(["objcopy", *arguments], cwd=folder, check=True)


def test_every_kind_of_frame_is_unwound_to_its_start(native):
    stacks = folded("-w", "launches", "--", native / "app")
    for path in (
        "engine::Solver<float>::step",
        "with_alloca",
        "with_big_frame",
        ";".join(["recurse"] * 201),
    ):
        assert amount(stacks, "app;_start;", f";main;{path};{LAUNCH}") == 10, path
    assert amount(stacks, "app;_start;", "main;signal_self;raise;", f"on_signal;{LAUNCH}") == 10
    assert amount(stacks, "app;clone", ";start_thread;", f"in_thread;{LAUNCH}") == 10
    assert amount(stacks, "app;[truncated];recurse;", LAUNCH) == 10
    assert stacks.total() == 70


def test_a_stripped_frame_shows_its_library_and_on_request_its_address(native):
    symbols = subprocess.check_output(["nm", native / "libwork.so"], text=True).splitlines()
    address = int(next(line for line in symbols if "hidden_helper" in line).split()[0], 16)
    for name in ("app", "libwork.so"):
        objcopy(native, "--strip-all", name)
    stacks = folded("-w", "launches", "--", native / "app")
    assert (
        amount(stacks, "app;_start;", "[app];library_launch;[libwork.so];clEnqueueNDRangeKernel")
        == 50
    )
    stacks = folded("-w", "launches", "--lines", "--", native / "app")
    assert amount(stacks, f"library_launch;[libwork.so+{address:#x}];") == 70


@pytest.mark.parametrize("matching", [True, False])
def test_a_separate_debug_file_is_used_only_if_it_matches(native, matching):
    objcopy(native, "--only-keep-debug", "libwork.so", "libwork.debug")
    objcopy(native, "--strip-all", "--add-gnu-debuglink=libwork.debug", "libwork.so")
    if not matching:
        objcopy(native, "--only-keep-debug", "app", "libwork.debug")
    stacks = folded("-w", "launches", "--", native / "app")
    name = "hidden_helper" if matching else "[libwork.so]"
    assert amount(stacks, f"library_launch;{name};clEnqueue") == 70


def test_a_deleted_library_is_still_unwound_and_named(native, puppet, record):
    child = puppet()
    child.do(f"work = ctypes.CDLL('{native}/libwork.so')")
    (native / "libwork.so").unlink()
    with record(child) as recording:
        child.do("work.library_launch()")
    assert amount(recording.folded("launches"), ";_start;", "py::<module>", LAUNCH) == 1


def test_rules_do_not_outlive_their_library(native, puppet, record):
    """The second library has the same code at the same address, but other frames and names."""
    source = (PROGRAMS / "native.cpp").read_text().replace("hidden_helper", "other_helper")
    (native / "other.cpp").write_text(source)
    flags = ["-O2", "-fno-omit-frame-pointer", "-DLIBRARY", "-shared", "-fPIC", "-lOpenCL"]
    subprocess.run(["c++", "other.cpp", *flags, "-o", "libother.so"], cwd=native, check=True)
    child = puppet()
    with record(child) as recording:
        for name in ("libwork.so", "libother.so"):
            child.do(f"import _ctypes; work = ctypes.CDLL('{native}/{name}')")
            for _ in range(3):
                time.sleep(0.2)
                child.do("work.library_launch()")
            time.sleep(0.2)
            child.do("_ctypes.dlclose(work._handle)")
    stacks = recording.folded("launches")
    assert (
        amount(stacks, ";_start;", "hidden_helper")
        == amount(stacks, ";_start;", "other_helper")
        == 3
    )


def test_a_renamed_loader_is_recognised_by_its_exports(puppet, tree, tmp_path):
    copy = shutil.copy("/usr/lib/x86_64-linux-gnu/libOpenCL.so.1", tmp_path / "anything.bin")
    child = puppet(env={"OPENCL_LIBRARY": str(copy)})
    assert "probes on\n" in (tree / f"{child.pid}/status").read_text()
    child.do("d.launch()")
    assert (tree / f"{child.pid}/stats").read_text().startswith("launches 1\n")
