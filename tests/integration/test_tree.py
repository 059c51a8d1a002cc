"""The files, read through a real mount by ordinary tools."""

import errno
import json
import mmap
import os
import shutil
import subprocess
import tarfile
import time
from pathlib import Path

import pytest
from harness import eventually, keyed, program, run, table

CONTEXT_FILES = {
    "status",
    "cmdline",
    "stats",
    "kernels",
    "maps",
    "binary",
    "modules",
    "samples",
    "ctl",
}


def shell(script, folder):
    return subprocess.check_output(["bash", "-ec", script], cwd=folder, text=True, timeout=60)


def launches(tree, child):
    return {row["name"]: int(row["launches"]) for row in table(tree / f"{child.pid}/kernels")}


def test_programs_are_found_before_and_after_the_mount_and_leave(puppet, mount):
    before, idle, linked = puppet(), puppet(device=None), puppet(device=None)
    linked.do("import rawcl")  # the loader, but no driver
    tree = mount()
    after = puppet()
    eventually(lambda: str(after.pid) in os.listdir(tree), 3)
    listed = os.listdir(tree)
    assert {"version", "daemon", "contexts", "samples", "devices", str(before.pid)} <= set(listed)
    assert not {str(idle.pid), str(linked.pid)} & set(listed)

    before.kill()
    after.process.kill()  # and left a zombie
    eventually(lambda: not {str(before.pid), str(after.pid)} & set(os.listdir(tree)), 3)
    assert not (tree / str(before.pid)).exists()


def test_a_program_started_under_a_mount_is_caught_before_it_allocates(tree, puppet):
    """It is a race, which a busy machine may lose. Then the figure must be unknown, not wrong."""
    found = set()
    for _ in range(5):
        child = puppet(device=None)
        child.do("from rawcl import *; d = Device()")
        found.add(keyed(tree / f"{child.pid}/stats")["memory_bytes"])
    assert found - {"-"} == {"65536"}


def test_a_forked_child_gets_a_context_and_an_exec_ends_one(tree, puppet):
    child = puppet()
    forked = child.do("result = os.fork()\nif not result: import time; time.sleep(20); os._exit(0)")
    try:
        eventually(lambda: str(forked) in os.listdir(tree), 3)
    finally:
        os.kill(forked, 9)
    child.send("os.execvp('sleep', ['sleep', '20'])")
    eventually(lambda: str(child.pid) not in os.listdir(tree), 3)


def test_counters_are_exact(tree, puppet):
    child = puppet()
    child.do(
        "for _ in range(7): d.launch()\n"
        "d.launch(d.beta, items=256); d.finish(); d.write(1000); d.read(200); d.read(30)\n"
        "b = d.buffer(4096); d.copy(b, 64); d.finish(); gone = d.buffer(100)\n"
        "cl.clRetainMemObject(b); cl.clReleaseMemObject(b); cl.clReleaseMemObject(gone)\n"
        "assert not d.buffer(1 << 60)\n"
        "assert cl.clEnqueueNDRangeKernel(None, d.beta, 1, None, sizes(256), sizes(64), 0, None, None)"
    )
    stats = keyed(tree / f"{child.pid}/stats")
    expected = {
        "launches": 9,
        "sync_calls": 5,
        "alloc_calls": 4,
        "alloc_bytes": 65536 + 4096 + 100,
        "free_calls": 1,
        "copy_h2d_bytes": 65536 + 1000,
        "copy_d2h_bytes": 230,
        "copy_d2d_bytes": 64,
        "memory_bytes": 65536 + 4096,
        "estimated": 0,
        "lost_events": 0,
    }
    assert {key: int(stats[key]) for key in expected} == expected
    assert 0 < int(stats["device_time_ns"]) < int(stats["observed_ns"])
    assert int(stats["sync_wait_ns"]) > 0
    beta = next(row for row in table(tree / f"{child.pid}/kernels") if row["name"] == "beta")
    assert (beta["launches"], beta["grid"], beta["block"]) == ("2", "256x1x1", "64x1x1")
    assert (tree / f"{child.pid}/modules" / beta["module"]).exists()
    rows = table(tree / f"{child.pid}/maps")
    assert sorted(int(row["size_bytes"]) for row in rows if row["kind"] == "buffer") == [
        4096,
        65536,
    ]
    assert {row["kind"] for row in rows} == {"code", "buffer"}


def test_an_image_of_unknown_size_makes_memory_unknown(tree, puppet):
    child = puppet()
    child.do(
        "rgba_float, n = (c_int * 2)(0x10B5, 0x10DE), c_size_t(16)\n"
        "image = cl.clCreateImage2D(d.context, c_size_t(0), rgba_float, n, n, c_size_t(0), None, None)\n"
        "assert image"
    )
    assert keyed(tree / f"{child.pid}/stats")["memory_bytes"] == "-"
    child.do("cl.clReleaseMemObject(c_void_p(image))")
    assert keyed(tree / f"{child.pid}/stats")["memory_bytes"] == "65536"


def test_after_a_late_mount_kernels_are_named_and_earlier_memory_is_unknown(puppet, mount):
    child = puppet()
    child.do("d.launch(); d.finish()")
    tree = mount()
    assert launches(tree, child) == {"alpha": 0}
    child.do("d.launch(); d.launch(); d.launch(d.beta); d.finish(); b = d.buffer(512)")
    eventually(lambda: launches(tree, child) == {"alpha": 2, "beta": 1}, 3)
    stats = keyed(tree / f"{child.pid}/stats")
    assert (stats["memory_bytes"], stats["memory_seen_bytes"]) == ("-", "512")
    assert keyed(tree / f"{child.pid}/status")["allocations"] == "since_attach"
    assert table(tree / f"{child.pid}/maps")[-1]["name"] == "[allocations made before attach]"


def test_a_reused_handle_does_not_keep_the_old_name(tree, puppet):
    child = puppet()
    child.do(
        "for _ in range(5):\n"
        "    k = d.kernel('gamma'); d.launch(k); d.finish(); cl.clReleaseKernel(k)\n"
        "    three = (c_void_p * 3)(); check(cl.clCreateKernelsInProgram(d.program, 3, three, None))\n"
        "    for k in map(c_void_p, three): d.launch(k); d.finish(); cl.clReleaseKernel(k)\n"
        "    k = c_void_p(cl.clCloneKernel(d.beta, None)); d.launch(k); d.finish(); cl.clReleaseKernel(k)"
    )
    eventually(lambda: launches(tree, child) == {"alpha": 5, "beta": 10, "gamma": 10}, 3)


def test_binary_is_the_busiest_kernels_real_elf_file(tree, puppet, tmp_path):
    child = puppet()
    child.do("d.launch(); d.launch(); d.launch(d.beta, steps=500000); d.finish()")
    binary = tree / f"{child.pid}/binary"
    mapped = Path(f"/proc/{child.pid}/maps").read_text().split()
    original = Path(next(word for word in mapped if word.endswith("/beta.so"))).read_bytes()

    assert binary.stat().st_size == len(original)
    subprocess.run(["cp", binary, tmp_path / "cp"], check=True)
    shutil.copyfile(binary, tmp_path / "shutil")
    assert (tmp_path / "cp").read_bytes() == (tmp_path / "shutil").read_bytes() == original
    with binary.open("rb") as file:
        assert mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)[:] == original
    subprocess.run(["tar", "cf", tmp_path / "tar", "modules"], cwd=binary.parent, check=True)
    with tarfile.open(tmp_path / "tar") as archive:
        assert original in [archive.extractfile(each).read() for each in archive if each.isfile()]
    assert "_pocl_kernel_beta_workgroup" in shell("readelf -sW binary", binary.parent)
    listing = shell(
        f"{program('gdb')} -batch -ex 'disassemble _pocl_kernel_beta' binary", binary.parent
    )
    assert "Dump of assembler code for function _pocl_kernel_beta" in listing

    child.do("d.launch(steps=5000000); d.finish()")
    assert "_pocl_kernel_alpha_workgroup" in shell("readelf -sW binary", binary.parent)


def test_unix_tools_behave_as_on_proc(tree, busy):
    pid = busy("an argument").pid
    assert set(shell(f"ls -a {pid}", tree).split()) == CONTEXT_FILES | {".", ".."}
    assert shell("cat version", tree) == "1\n"
    assert shell("grep -l 'apis opencl' */status", tree).split() == [f"{pid}/status"]
    assert shell("awk -F'\\t' 'NR > 1 { print $1, $4 }' contexts", tree) == f"{pid} opencl\n"
    assert shell("find . -name stats | sort", tree).split() == [
        f"./{pid}/stats",
        "./devices/0/stats",
    ]
    assert shell(f"stat -c '%A %s' {pid}/stats {pid}/maps", tree) == "-r--r--r-- 0\n-r-------- 0\n"
    assert shell(f"cmp {pid}/cmdline /proc/{pid}/cmdline; cd {pid}/modules; tail -1 ../stats", tree)
    assert json.loads(shell(f"head -1 {pid}/samples", tree))["version"] == 1
    eventually(lambda: keyed(tree / "daemon")["streams"] == "0", 3)
    shell(f"TERM=xterm {program('watch')} -g -n 0.2 grep launches {pid}/stats", tree)
    assert keyed(tree / "devices/0/info")["name"] in Path("/proc/cpuinfo").read_text()
    for change in (
        "touch new",
        "mkdir new",
        f"rm {pid}/stats",
        f"echo 1 > {pid}/stats",
        "chmod 0 version",
    ):
        assert subprocess.run(change, shell=True, cwd=tree, capture_output=True).returncode


def test_a_read_at_offset_zero_takes_a_fresh_snapshot_until_the_exit(tree, puppet):
    child = puppet()
    with open(tree / f"{child.pid}/stats", "rb", buffering=0) as stats:
        assert stats.read(9) == b"launches "
        child.do("d.launch()")
        assert stats.read(2) == b"0\n"
        assert os.pread(stats.fileno(), 11, 0) == b"launches 1\n"
        child.kill()
        with pytest.raises(ProcessLookupError):
            os.pread(stats.fileno(), 11, 0)


def test_ctl_pauses_and_resumes_probing(tree, puppet):
    child = puppet()
    folder = tree / str(child.pid)
    child.do("d.launch(); d.finish()")
    shell("echo pause > ctl", folder)
    child.do("d.launch(); d.finish()")
    assert keyed(folder / "status")["probes"] == "paused"
    assert "paused" in run("gflame", "--root", tree, "-p", child.pid, status=1).stderr
    shell("printf 'resume\\nrescan' > ctl", folder)
    child.do("d.launch(); d.finish()")
    stats = keyed(folder / "stats")
    assert (stats["launches"], stats["memory_bytes"]) == ("2", "-")
    assert launches(tree, child)["alpha"] == 2
    with pytest.raises(OSError, match=os.strerror(errno.EINVAL)):
        (folder / "ctl").write_text("explode\n")
    with pytest.raises(PermissionError):
        (folder / "ctl").read_text()


def test_odd_bytes_in_a_command_line_stay_in_their_field(tree, puppet):
    child = puppet(b"tab\tnew\nline\\ \x1b[31m \xff")
    (row,) = eventually(lambda: table(tree / "contexts"))
    assert row["command"].endswith(r"tab\tnew\nline\\ \x1b[31m \xff")
    assert run("gps", "--root", tree).stdout.splitlines()[1].endswith(row["command"])
    (listed,) = json.loads(run("gps", "--root", tree, "--json").stdout)
    assert listed["pid"] == child.pid
    assert listed["command"].endswith("tab\tnew\nline\\ \x1b[31m \\xff")


def test_a_program_in_its_own_namespaces_is_profiled(tree, puppet, tmp_path):
    puppet(prefix=["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]).send(
        "while True: d.launch(steps=20000); d.finish()"
    )
    time.sleep(1)
    (row,) = table(tree / "contexts")
    done = run("gflame", "--root", tree, "-p", row["pid"], "-d", 1, "--format", "folded")
    assert "py::Device.launch:rawcl.py" in done.stdout


def test_queued_frees_give_memory_back(tree, puppet):
    child = puppet()
    child.do("svm = [cl.clSVMAlloc(d.context, c_size_t(1), c_size_t(1000), 0) for _ in range(3)]")
    starts = {
        int(row["start"], 16) for row in table(tree / f"{child.pid}/maps") if row["kind"] == "svm"
    }
    assert starts == set(child.do("result = svm"))
    child.do(
        "check(cl.clEnqueueSVMFree(d.queue, 2, (c_void_p * 3)(*svm), None, None, 0, None, None)); d.finish()"
    )
    stats = keyed(tree / f"{child.pid}/stats")
    assert (stats["memory_bytes"], stats["free_calls"], stats["lost_events"]) == (
        str(65536 + 1000),
        "2",
        "0",
    )


@pytest.mark.parametrize("blocks", [(32, 64, 64), (64, 32, 64)])
def test_binary_is_the_build_for_the_block_size_in_use(tree, puppet, blocks):
    child = puppet()
    child.do(f"for block in {blocks}: d.launch(block=block); d.finish()")
    mapped = Path(f"/proc/{child.pid}/maps").read_text().split()
    original = Path(next(word for word in mapped if "/alpha/64-1-1" in word)).read_bytes()
    folder = tree / str(child.pid)
    module = folder / "modules" / table(folder / "kernels")[0]["module"]
    assert (folder / "binary").read_bytes() == module.read_bytes() == original


def test_utilisation_is_unknown_while_a_kernel_from_before_the_mount_may_run(puppet, mount):
    idle, working = puppet(), puppet()
    working.do("d.launch(); d.finish(); d.launch(steps=2000000000)")
    tree = mount()
    eventually(lambda: keyed(tree / f"{idle.pid}/stats")["util_percent"] == "0")
    time.sleep(1)
    assert keyed(tree / f"{working.pid}/stats")["util_percent"] == "-"
    assert (
        "a wait that began before"
        in run("gprofile", "--root", tree, "-p", working.pid, "-d", 0.5).stdout
    )
