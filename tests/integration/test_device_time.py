"""Device time, against OpenCL's own event timers."""

import os
import re
import subprocess
import sys
import time

import pytest
from harness import CONDA, PROGRAMS, amount, eventually, folded, keyed, program, require, run

WHOLE = re.compile(
    r"[^;]+;_start;.*;py::.*;clEnqueueNDRangeKernel;-;.*_\[G\];[^;]+_\[g\];0x[0-9a-f]+_\[g\]"
)


def check_against_event_timers(child, *arguments, env=None):
    child.answer()
    stacks = folded("-p", child.pid, "-d", 4, *arguments, env=env)
    timers = child.finish()
    total = stacks.total()
    shares = {site: amount(stacks, f"py::{site}:") / total for site in timers}
    expected = {site: spent / sum(timers.values()) for site, spent in timers.items()}
    whole = sum(n for stack, n in stacks.items() if WHOLE.fullmatch(";".join(stack))) / total
    print(f"shares {shares}, timers {expected}, whole {whole}")
    assert expected["heavy"] > 2 * expected["light"]
    assert shares == pytest.approx(expected, abs=0.05)
    assert whole >= 0.95
    assert (
        amount(stacks, "py::narrow:", "shared_[G]") == amount(stacks, "py::heavy:", "lone_[G]") == 0
    )


@pytest.mark.parametrize("style", ["waiting", "queued"])
def test_shares_agree_with_event_timers_through_a_late_mount(start, mount, style):
    child = start(sys.executable, PROGRAMS / "three_sites.py", style)
    eventually(lambda: "lone.so" in open(f"/proc/{child.pid}/maps").read(), 120)  # noqa: SIM115
    check_against_event_timers(child, "--root", mount())


@pytest.mark.parametrize("probes", ["default", "perf"])
def test_shares_agree_with_no_mount(start, probes):
    child = start(sys.executable, PROGRAMS / "three_sites.py", "queued")
    check_against_event_timers(child, env={"GPUFS_PROBES": probes})


def test_shares_agree_when_the_calling_thread_runs_the_kernels(start):
    child = start(
        sys.executable, PROGRAMS / "three_sites.py", "queued", env={"POCL_DEVICES": "basic"}
    )
    check_against_event_timers(child)


def test_shares_agree_on_a_recent_pocl(start):
    prefix = CONDA / "pocl-cpu-7.1"
    require(prefix.exists(), "conda-forge's PoCL; see scripts/install-conda-packages")
    env = {
        "OCL_ICD_VENDORS": str(prefix / "etc/OpenCL/vendors"),
        "PATH": f"{prefix}/bin:{os.environ['PATH']}",
    }
    child = start(sys.executable, PROGRAMS / "three_sites.py", "queued", env=env)
    eventually(lambda: f"{prefix}/lib/libpocl" in open(f"/proc/{child.pid}/maps").read(), 60)  # noqa: SIM115
    check_against_event_timers(child)


def test_the_total_is_the_event_timers_total(start, tree):
    child = start(sys.executable, PROGRAMS / "three_sites.py", "queued")
    child.answer()
    before = int(keyed(tree / f"{child.pid}/stats")["device_time_ns"])
    time.sleep(3)
    stats = keyed(tree / f"{child.pid}/stats")
    timers = child.finish()
    assert int(stats["device_time_ns"]) - before == pytest.approx(sum(timers.values()), rel=0.05)
    assert int(stats["util_percent"]) > 50


def test_overlapping_launches_count_once_and_are_marked_estimated(puppet, record):
    child = puppet()
    child.do("other = d.new_queue(); d.launch(); d.finish()")
    child.do("def one(): d.launch(steps=2000000)\ndef two(): d.launch(steps=2000000, queue=other)")
    with record(child) as recording:
        child.do("for _ in range(4): one(); two(); d.finish(); d.finish(other)")
    done = run("gflame", recording.path, "--format", "folded")
    stacks, runs = recording.folded("device"), recording.records("run")
    assert "of device time is estimated" in done.stderr
    assert amount(stacks, "py::one:") == pytest.approx(amount(stacks, "py::two:"), rel=0.3)
    assert stacks.total() < 0.9 * sum(each["duration"] for each in runs)


def test_a_kernel_that_outlasts_the_profile_is_shown_as_launched_before(puppet):
    child = puppet()
    child.do("d.launch(); d.finish(); d.launch(steps=2000000000, items=128)")
    stacks = folded("-p", child.pid, "-d", 1)
    assert amount(stacks, "[launched before attach];-;jit_[G];alpha_[G]") == stacks.total()
    assert stacks.total() == pytest.approx(1e9, rel=0.3)


def test_work_under_way_when_the_profile_ends_is_kept(puppet, record):
    child = puppet()
    child.do("d.launch(); d.finish()\ndef slow(): d.launch(steps=2000000000); d.finish()")
    with record(child) as recording:
        child.send("slow()")
        time.sleep(1)
    assert amount(recording.folded("device"), "py::slow:", "alpha_[G]") == pytest.approx(
        1e9, rel=0.3
    )
    assert amount(recording.folded("wait"), "py::slow:", "clFinish") == pytest.approx(1e9, rel=0.3)


def test_instructions_are_those_that_objdump_shows(tree, busy):
    child = busy()
    stacks = folded("--root", tree, "-p", child.pid, "-d", 1)
    listing = subprocess.check_output(
        [program("objdump"), "-dMintel", tree / f"{child.pid}/binary"], text=True
    )
    truth = dict(re.findall(r"^ +([0-9a-f]+):\t[^\t]+\t(\w+)", listing, re.MULTILINE))
    own = {s: n for s, n in stacks.items() if s[-3] == "alpha_[G]"}
    assert sum(own.values()) > 0.9 * stacks.total()
    for *_, instruction, offset in sorted(own, key=own.get)[-3:]:
        assert instruction == truth[offset[2:-4]] + "_[g]"


def test_a_kernel_built_with_debug_information_shows_its_source(puppet, record):
    child = puppet(device="Device(b'-g')")
    child.do("d.launch(); d.finish()")
    with record(child) as recording:
        child.do("for _ in range(100): d.launch(steps=20000); d.finish()")
    stacks = recording.folded("device")
    assert amount(stacks, ".cl_[G];alpha_[G]") == stacks.total() > 0


@pytest.mark.parametrize("depth", [200, 140_000])
def test_a_queue_keeps_its_origins_or_counts_their_loss(puppet, record, depth):
    """The commands wait behind a user event while the program initialises many locks."""
    child = puppet()
    child.do(
        "d.launch(); d.finish(); cl.clCreateUserEvent.restype = c_void_p\n"
        "gate = c_void_p(cl.clCreateUserEvent(d.context, None)); locks = ctypes.create_string_buffer(1 << 24)\n"
        "initialise = ctypes.CDLL(None).pthread_mutex_init"
    )
    with record(child, "hz=0") as recording:
        child.do(
            "check(cl.clEnqueueMarkerWithWaitList(d.queue, 1, byref(gate), None))\n"
            f"for _ in range({depth}): d.launch()\n"
            "for at in range(0, 1 << 24, 64): initialise(byref(locks, at), None)\n"
            "check(cl.clSetUserEventStatus(gate, 0)); d.finish()"
        )
    orphans = sum(not each["stack"] for each in recording.records("run"))
    assert orphans == sum(each["count"] for each in recording.records("lost"))
    assert (
        (orphans > 0)
        == (depth > 131_072)
        == (amount(recording.folded("device"), "[unknown origin]") > 0)
    )
