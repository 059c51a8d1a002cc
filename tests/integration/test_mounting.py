"""Mounting, unmounting and doctor, and what goes wrong with them."""

import os
import select
import signal
import subprocess
import sys
import zlib

import pytest
from harness import ALICE, BIN, amount, as_user, eventually, fails, keyed, parse_folded, run

from gpufs.linux import pidfd_open

NOBODY = 65534  # fusermount3 wants a user with a name

# A mount whose daemon never answers and is gone.
DEAD_MOUNT = """
import ctypes, os, sys
options = f"fd={os.open('/dev/fuse', os.O_RDWR)},rootmode=40000,user_id=0,group_id=0"
sys.exit(ctypes.CDLL(None).mount(b"dead", sys.argv[1].encode(), sys.argv[2].encode(), 0, options.encode()))
"""


def is_mounted(folder):
    with open("/proc/self/mounts") as mounts:
        return f" {folder} " in mounts.read()


def test_unmount_stops_the_daemon(tree):
    daemon = pidfd_open(int(keyed(tree / "daemon")["pid"]))
    run("gpufs", "unmount", tree)
    assert not is_mounted(tree)
    assert select.select([daemon], [], [], 0)[0]
    fails("gpufs", "unmount", tree, saying="is not mounted")


def test_foreground_stays_until_signalled_and_then_unmounts(start, tmp_path):
    folder = tmp_path / "with space"
    daemon = start(BIN / "gpufs", "mount", "--foreground", folder)
    eventually((folder / "version").exists, 30)
    assert keyed(folder / "daemon")["pid"] == str(daemon.pid)
    fails("gpufs", "mount", folder, saying="already mounted")
    daemon.process.send_signal(signal.SIGINT)
    assert daemon.process.wait(30) == 0
    assert os.listdir(folder) == []


def test_a_busy_mount_point_is_refused(tree, tmp_path):
    with open(tree / "version"):
        assert "--lazy" in fails("gpufs", "unmount", tree, saying="is busy")
    (tmp_path / "precious").touch()
    fails("gpufs", "mount", tmp_path, saying="is not empty")
    fails("gpufs", "mount", tmp_path / "precious", saying="it is not a folder")


def test_a_dead_mount_is_named_and_our_own_is_cleared(privileged, tmp_path):
    subprocess.run([sys.executable, "-c", DEAD_MOUNT, tmp_path, "fuse.other"], check=True)
    try:
        fails("gpufs", "mount", tmp_path, saying="a dead fuse.other filesystem")
    finally:
        subprocess.run(["umount", tmp_path], check=True)
    subprocess.run([sys.executable, "-c", DEAD_MOUNT, tmp_path, "fuse.gpufs"], check=True)
    try:
        fails("gps", "--root", tmp_path, saying="is dead")
        assert "cleared the dead mount" in run("gpufs", "mount", tmp_path).stderr
        run("gps", env={"GPUFS_ROOT": str(tmp_path)})
    finally:
        run("gpufs", "unmount", tmp_path)
    assert not is_mounted(tmp_path)


def test_without_dev_fuse_the_tools_still_work(busy, tmp_path):
    def without_fuse(command):
        script = f"mount -t tmpfs none /dev && mknod -m 666 /dev/null c 1 3 && {BIN}/{command}"
        return subprocess.run(
            ["unshare", "--mount", "sh", "-c", script], capture_output=True, text=True
        )

    done = without_fuse(f"gpufs mount {tmp_path}")
    assert done.returncode == 1
    assert done.stderr.startswith("gpufs: cannot open /dev/fuse") and done.stderr.count("\n") == 1
    assert "alpha_[G]" in without_fuse(f"gflame -p {busy().pid} -d 0.5 --format folded").stdout


def test_a_user_with_no_privilege_is_told_so(privileged, shared_bin):
    fails(
        "gpufs",
        "mount",
        "/gpuproc-of-a-test",
        saying="gpufs: ",
        folder=shared_bin,
        **as_user(ALICE),
    )


def test_killing_the_daemon_harms_nothing(mount, puppet, tmp_path):
    tree, child = mount(), puppet()
    child.do("d.launch(); d.finish()")
    first_bytes = "result = ctypes.string_at(ctypes.cast(cl.clFinish, c_void_p), 16).hex()"
    probed = child.do(first_bytes)
    path = tmp_path / "run.gpuprof"
    argv = [BIN / "gprofile", "--root", tree, "-p", str(child.pid), "-o", path]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as tool:
        eventually(lambda: keyed(tree / f"{child.pid}/status")["profiles"] == "1", 60)
        child.do("d.launch(); d.launch(); d.finish()")
        eventually(lambda: b'"wait"' in zlib.decompressobj(31).decompress(path.read_bytes()), 60)
        os.kill(int(keyed(tree / "daemon")["pid"]), signal.SIGKILL)
        report, messages = tool.communicate(timeout=30)
    assert "2 launches" in report
    assert "the daemon stopped answering" in messages
    eventually(lambda: child.do(first_bytes) != probed)
    child.do("d.launch(); d.finish()")
    run("gpufs", "mount", tree)
    assert (tree / str(child.pid)).exists()


def test_a_daemon_in_its_own_pid_namespace_uses_that_namespaces_pids(privileged, public):
    script = f"{BIN}/gflame -w launches --format folded -- {sys.executable} {public}/programs/family.py 12"
    output = subprocess.check_output(
        ["unshare", "-pf", "--mount-proc", "sh", "-c", script], text=True
    )
    assert amount(parse_folded(output), "py::Device.launch", "beta_[G]") == 12


@pytest.mark.parametrize("probes", ["perf", "default"])
def test_doctor_reports_what_works(mount, probes):
    report = run("gpufs", "doctor", "--root", mount(env={"GPUFS_PROBES": probes})).stdout
    assert {"ok    mount", "ok    bpf  ", "ok    devic"} <= {
        line[:11] for line in report.splitlines()
    }
    assert probes != "perf" or "with perf_event" in report
    assert "warn  mount" in run("gpufs", "doctor").stdout


def test_a_user_mounts_for_themselves_and_finds_programs_by_polling(
    start, puppet, shared_bin, public
):
    folder, devices = public / "own-mount", public / "own-devices"
    devices.mkdir()
    script = (
        f"mount -t tmpfs none {devices} && mknod -m 666 {devices}/fuse c 10 229 && "
        f"mount --bind {devices}/fuse /dev/fuse && "
        f"exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups {shared_bin}/gpufs mount -f {folder}"
    )
    daemon = start("unshare", "--mount", "--propagation", "private", "sh", "-c", script)

    def as_owner(*argv):
        enter = ["nsenter", "-t", str(daemon.pid), "-m", "-S", str(NOBODY), "-G", str(NOBODY)]
        return subprocess.run([*enter, *argv], capture_output=True, text=True)

    state = eventually(lambda: as_owner("cat", folder / "daemon").stdout, 30)
    assert "discovery polling\ncapture off\ncapture_problem loading BPF needs root" in state
    own, others = puppet(uid=NOBODY), puppet()
    eventually(lambda: str(own.pid) in as_owner("ls", folder).stdout.split(), 3)
    assert str(others.pid) not in as_owner("ls", folder).stdout.split()
    assert as_owner("cat", folder / f"{own.pid}/stats").stdout.startswith("launches -\n")
    assert (
        "loading BPF needs root" in as_owner(shared_bin / "gflame", "--root", folder, "-a").stderr
    )
    assert as_owner(shared_bin / "gpufs", "unmount", folder).returncode == 0
    assert daemon.process.wait(30) == 0
