"""The access rules, with two real users on an administrator's mount."""

import json
import os
import subprocess
import time

import pytest
from harness import ALICE, BIN, BOB, amount, as_user, eventually, fails, folded, keyed, run

PRIVATE = (
    "cat kernels",
    "cat maps",
    "cat binary",
    "ls modules",
    "head -1 samples",
    "echo pause > ctl",
)


def attempt(uid, script, folder):
    options = {**as_user(uid), "capture_output": True, "text": True, "timeout": 30}
    return subprocess.run(["bash", "-c", f"cd {folder} && {script}"], errors="replace", **options)


def test_anyone_reads_the_public_files_and_only_the_owner_the_rest(tree, busy):
    folder = tree / str(busy(uid=ALICE).pid)
    (module,) = os.listdir(folder / "modules")
    assert (
        attempt(BOB, "ls -l .. . && cat status stats cmdline ../contexts", folder).returncode == 0
    )
    for script in (*PRIVATE, f"cat modules/{module}", f"stat modules/{module}"):
        refused = attempt(BOB, script, folder)
        assert "Permission denied" in refused.stderr and not refused.stdout, script
    assert attempt(BOB, "test -r maps", folder).returncode == 1
    assert attempt(BOB, "stat -c %s binary", folder).stdout == "0\n"
    for script in (f"cat modules/{module}", "test -r maps", *PRIVATE):
        assert attempt(ALICE, script, folder).returncode == 0, script


def test_the_top_level_stream_shows_only_ones_own(tree, busy):
    alices, bobs = busy(uid=ALICE), busy(uid=BOB)
    script = 'exec 3<>samples; echo "{} duration=0.5" >&3 && cat <&3'
    records = map(json.loads, attempt(BOB, script.format(""), tree).stdout.splitlines())
    assert {each["pid"] for each in records if "pid" in each} == {bobs.pid}
    for option in ("pid", "tree"):
        assert (
            "Permission denied"
            in attempt(BOB, script.format(f"{option}={alices.pid}"), tree).stderr
        )


def test_users_profile_their_own_jobs_without_sudo(tree, busy, shared_bin, public):
    child = busy(uid=ALICE)
    alice = {
        "folder": shared_bin,
        "env": {"XDG_CACHE_HOME": f"{public}/cache-{ALICE}"},
        **as_user(ALICE),
    }
    stacks = folded("--root", tree, "-p", child.pid, "-d", 1, **alice)
    assert amount(stacks, ";_start;", "py::Device.launch", "alpha_[G]") > 0.9 * stacks.total()
    family = "/usr/bin/python3", public / "programs/family.py", 25
    assert folded("--root", tree, "-w", "launches", "--", *family, **alice).total() == 25
    cpu = folded("--root", tree, "-w", "cpu", "--", *family, **alice)
    assert {frame for stack in cpu for frame in stack if frame.endswith("_[k]")} == {"[kernel]_[k]"}
    fails(
        "gflame",
        "--root",
        tree,
        "-p",
        child.pid,
        saying="no right to ptrace",
        folder=shared_bin,
        **as_user(BOB),
    )


def test_with_no_privilege_and_no_mount_only_listing_works(busy, shared_bin, public):
    child, alice = busy(uid=ALICE), {"folder": shared_bin, **as_user(ALICE)}
    (row,) = json.loads(run("gps", "--json", **alice).stdout)
    assert (row["pid"], row["launches"], row["memory_bytes"]) == (child.pid, None, None)
    for source in (["-p", child.pid], ["-a"], ["--", "touch", public / "ran"]):
        assert "gpufs mount" in fails("gflame", *source, saying="loading BPF needs root", **alice)
    assert not (public / "ran").exists()
    assert "FAIL  bpf" in run("gpufs", "doctor", status=1, **alice).stdout


def test_access_ends_when_a_process_stops_being_dumpable(tree, puppet):
    child = puppet(uid=ALICE)
    reader = puppet(uid=ALICE, device=None)
    reader.do(
        f"import os; maps = os.open('{tree}/{child.pid}/maps', 0); assert os.pread(maps, 5, 0)"
    )
    child.do("ctypes.CDLL(None).prctl(4, 0)")
    assert (
        reader.do("try: os.pread(maps, 5, 0)\nexcept PermissionError: result = 'refused'")
        == "refused"
    )
    assert "Permission denied" in attempt(ALICE, "cat kernels", tree / str(child.pid)).stderr


def test_a_source_file_that_the_target_cannot_read_is_not_recorded(puppet, record, tmp_path):
    secret = tmp_path / "secret.py"
    secret.write_text("password = 'hunter2'\n")
    secret.chmod(0o600)
    child = puppet(uid=ALICE)
    with record(child, "code=1") as recording:
        child.do(f"exec(compile('d.launch()', '{secret}', 'exec'))")
    assert amount(recording.folded("launches"), "secret.py") == 1
    assert {os.path.basename(each["path"]) for each in recording.records("source")} == {
        "puppet.py",
        "rawcl.py",
    }


@pytest.fixture
def hidden(start, public):
    """A mount in a mount namespace whose /proc has hidepid, and the way into that namespace."""
    folder = public / "hidepid"
    script = (
        f"mount -t proc -o hidepid=2 proc /proc && exec {BIN}/gpufs mount --foreground {folder}"
    )
    daemon = start("unshare", "--mount", "--propagation", "private", "sh", "-c", script)
    inside = f"/proc/{daemon.pid}/root{folder}"
    eventually(lambda: os.path.exists(f"{inside}/version"), 30)
    yield folder, inside, ["nsenter", "-t", str(daemon.pid), "-m"]
    daemon.process.terminate()
    daemon.process.wait()


def test_hidepid_is_honoured(hidden, busy):
    folder, inside, enter = hidden
    alices, bobs = busy(uid=ALICE), busy(uid=BOB)
    time.sleep(0.5)
    assert keyed(f"{inside}/{alices.pid}/status")["uid"] == str(ALICE)
    script = f"cd {folder}; ls; cut -f1 contexts; cat {alices.pid}/status"
    bob = ["setpriv", f"--reuid={BOB}", f"--regid={BOB}", "--clear-groups"]
    seen = subprocess.run([*enter, *bob, "sh", "-c", script], capture_output=True, text=True)
    assert seen.stdout.split().count(str(bobs.pid)) == 2
    assert str(alices.pid) not in seen.stdout.split()
    assert "No such file" in seen.stderr
