"""The stream, and the weights made from it."""

import errno
import json
import os
import subprocess

import pytest
from harness import Recording, amount, eventually, folded, keyed, run


def test_each_weight_lies_on_the_function_that_caused_it(puppet, record):
    child = puppet()
    child.do(
        "import time\n"
        "d.launch(); d.finish()\n"
        "def upload(): d.write(3000)\n"
        "def download(): d.read(500)\n"
        "def allocate(): cl.clReleaseMemObject(d.buffer(7000))\n"
        "def think():\n"
        "    end = time.thread_time() + 0.5\n"
        "    while time.thread_time() < end: os.urandom(1 << 16)\n"
        "def stall():\n"
        "    d.launch(steps=1000000); start = time.monotonic_ns(); d.finish()\n"
        "    return time.monotonic_ns() - start"
    )
    with record(child) as recording:
        waited = child.do("upload(); upload(); download(); allocate(); think(); result = stall()")
    copies, cpu = recording.folded("copy"), recording.folded("cpu")
    assert amount(copies, "py::upload:", "clEnqueueWriteBuffer;-;[memcpy HtoD]_[G]") == 6000
    assert amount(copies, "py::download:", "[memcpy DtoH]_[G]") == copies.total() - 6000 == 500
    assert amount(recording.folded("alloc"), "py::allocate:", "clCreateBuffer") == 7000
    assert [(each["bytes"], each["stack"] > 0) for each in recording.records("free")] == [
        (7000, True)
    ]
    assert amount(recording.folded("wait"), "py::stall:", "clFinish") == pytest.approx(
        waited, rel=0.1
    )
    assert amount(recording.folded("device"), "py::upload:", "[memcpy HtoD]_[G]") > 0
    assert amount(cpu, ";_start;", "py::think:") == pytest.approx(0.5e9, rel=0.2)
    assert amount(cpu, "py::think:", "getrandom", "do_syscall_64_[k]") > 0.25e9
    assert amount(cpu, "_pocl_kernel") == 0


def test_host_samples_unwind_through_a_return_probe(puppet, record):
    child = puppet()
    child.do("def fill(): cl.clReleaseMemObject(d.buffer(1 << 26, fill=True))")
    with record(child) as recording:
        child.do("for _ in range(15): fill()")
    cpu = recording.folded("cpu")
    assert amount(cpu, ";_start;", "py::Device.buffer:", "libpocl") > 0.5 * cpu.total()
    assert amount(cpu, "[truncated]") < 0.05 * cpu.total()


def test_things_are_defined_once_and_before_their_use(tree, busy, tmp_path):
    child = busy()
    script = 'exec 3<>"$0"; echo "hz=997 duration=0.7" >&3; cat <&3'
    lines = subprocess.check_output(
        ["bash", "-c", script, tree / f"{child.pid}/samples"], timeout=30
    )
    header, *records, end = map(json.loads, lines.splitlines())
    assert (header["format"], header["hz"], end["type"]) == ("gpufs-samples", 997, "end")
    defined = {"string": {0}, "frame": set(), "stack": {0}, "kernel": {0}}
    for each in records:
        assert set(each.get("frames", ())) <= defined["frame"]
        assert (
            each.get("stack", 0) in defined["stack"] and each.get("kernel", 0) in defined["kernel"]
        )
        if each["type"] == "frame":
            assert each["name"] in defined["string"]
        if each["type"] in ("string", "frame", "stack"):
            assert each["id"] not in defined[each["type"]]
        if each["type"] in defined:
            defined[each["type"]].add(each["id"])
    assert {each["period"] for each in records if each["type"] == "pc"} == {10**9 // 997}
    assert b"alpha_[G]" in run("gflame", "-", "--format", "folded", input=lines).stdout


@pytest.mark.parametrize(
    "line", ["hz=fast", "hz=99999", "duration=nan", "what=1", "pid=1", "x" * 5000]
)
def test_bad_options_are_refused(tree, puppet, line):
    with (
        open(tree / f"{puppet().pid}/samples", "r+b", buffering=0) as samples,
        pytest.raises(OSError, match=os.strerror(errno.EINVAL)),
    ):
        samples.write(line.encode() + b"\n")


def test_readers_do_not_disturb_each_other(tree, puppet, tmp_path):
    child = puppet()
    samples = tree / f"{child.pid}/samples"
    with Recording(samples, tmp_path / "outer") as outer:
        child.do("d.launch()")
        with Recording(tree / "samples", tmp_path / "inner", "hz=97") as inner:
            late = puppet()
            child.do("d.launch(); d.launch()")
            late.do("d.launch(d.beta)")
        child.do("d.launch()")
    assert amount(outer.folded("launches"), ";_start;", "py::Device.launch") == 4
    stacks = inner.folded("launches")
    assert (amount(stacks, "_start", "alpha_[G]"), amount(stacks, "_start", "beta_[G]")) == (2, 1)


def test_a_flood_is_summed_exactly_and_what_cannot_be_summed_is_counted(puppet, record):
    """Nobody reads while the calls outrun both the kernel's buffer and the stream's."""
    child, rounds = puppet(), 400_000
    child.do(
        "def launch(): cl.clEnqueueTask(None, d.alpha, 0, None, None)\n"
        "def copy(): cl.clEnqueueCopyBuffer(None, None, None, None, None, c_size_t(3), 0, None, None)\n"
        "def free(): cl.clReleaseMemObject(None)"
    )
    with record(child, "hz=0") as recording:
        child.do(f"for _ in range({rounds}): launch(); launch(); copy(); free()")
    launches = recording.folded("launches")
    assert amount(launches, "py::launch:", "alpha_[G]") == launches.total() == 2 * rounds
    assert amount(recording.folded("copy"), "py::copy:", "[memcpy DtoD]") == 3 * rounds
    assert recording.records("sum")
    lost = sum(each["count"] for each in recording.records("lost"))
    assert lost == rounds - len(recording.records("free")) > 0
    assert "the reader was too slow" in run("gprofile", recording.path).stdout


def test_all_covers_every_program(tree, busy):
    busy(), busy()
    for root in (["--root", tree], []):
        assert "Profile of 2 processes" in run("gprofile", *root, "-a", "-d", 0.5).stdout


def test_the_daemon_lets_go_of_what_it_held(tree, puppet):
    def descriptors():
        return len(os.listdir(f"/proc/{keyed(tree / 'daemon')['pid']}/fd"))

    def cycle():
        child = puppet()
        child.do("d.launch(); d.finish()")
        child.send("while True: d.launch(steps=20000); d.finish()")
        assert folded("--root", tree, "-p", child.pid, "-d", 0.3)
        child.kill()

    before = descriptors()
    for _ in range(3):
        cycle()
    eventually(lambda: descriptors() <= before)
