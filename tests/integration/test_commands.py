"""`-- COMMAND`."""

import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
from harness import BIN, PROGRAMS, amount, eventually, fails, folded, parse_folded, run

LOADER = "/usr/lib/x86_64-linux-gnu/libOpenCL.so.1"


@pytest.fixture(params=["no mount", "mount"])
def root(request, privileged):
    return ["--root", request.getfixturevalue("tree")] if request.param == "mount" else []


@pytest.fixture
def sudden(tmp_path):
    subprocess.run(
        ["cc", "-O2", PROGRAMS / "sudden.c", "-ldl", "-o", tmp_path / "sudden"], check=True
    )
    return tmp_path / "sudden"


def test_launches_of_threads_and_children_are_counted_exactly(root, tmp_path):
    script = tmp_path / "job.sh"
    family = f"{sys.executable} {PROGRAMS}/family.py"
    script.write_text(f"{family} 3 &\n{family}\nwait\n")
    done = run("gflame", *root, "-w", "launches", "-o", tmp_path / "out.folded", "--", "sh", script)
    stacks = parse_folded((tmp_path / "out.folded").read_text())
    made = [int(count) for count in re.findall(r"made (\d+)", done.stdout)]
    assert len(made) == 6
    assert stacks.total() == amount(stacks, "py::work.<locals>.run:", "beta_[G]") == sum(made)
    assert amount(stacks, "[truncated]") == 0
    assert "lost" not in done.stderr


def test_a_flood_from_many_threads_is_counted_exactly(root, tmp_path):
    compiler = ["cc", "-O2", PROGRAMS / "flood.c", "-lOpenCL", "-pthread"]
    subprocess.run([*compiler, "-o", tmp_path / "flood"], check=True)
    stacks = folded(*root, "-w", "launches", "--", tmp_path / "flood")
    assert stacks.total() == amount(stacks, "nothing_[G]") == 16 * 25000
    assert amount(stacks, "work;clEnqueueNDRangeKernel") > 0.99 * stacks.total()


def test_the_very_first_launch_is_seen_from_a_library_never_met_before(root, sudden, tmp_path):
    for attempt in range(3):
        loader = shutil.copy(LOADER, tmp_path / f"loader-{attempt}.so")
        stacks = folded(*root, "-w", "launches", "--", sudden, loader)
        assert stacks.total() == amount(stacks, "sudden;_start;", ";main;") == 6


def test_the_very_first_launch_is_seen_with_probes_attached_one_by_one(privileged, sudden):
    stacks = folded("-w", "launches", "--", sudden, LOADER, env={"GPUFS_PROBES": "perf"})
    assert stacks.total() == amount(stacks, "sudden;_start;", ";main;") == 6


def test_without_device_time_the_default_is_launches_and_says_so(privileged, sudden):
    done = run("gflame", "--", sudden, LOADER)
    assert "width is launches and not time" in done.stderr
    assert "Flame graph of launches (not time)" in done.stdout
    assert "[unnamed kernel" in done.stdout


def test_other_programs_are_left_out(tree, busy, sudden):
    busy()
    assert folded("--root", tree, "-w", "launches", "--", sudden, LOADER).total() == 6


@pytest.mark.parametrize("tool", ["gflame", "gprofile"])
@pytest.mark.parametrize(("script", "status"), [("true", 0), ("exit 7", 7), ("kill -TERM $$", 143)])
def test_the_exit_status_is_passed_on(privileged, tool, script, status):
    run(tool, "--", "sh", "-c", script, status=status)


def test_the_command_runs_as_it_would_alone(root, tmp_path):
    script = "cat; env | grep -v ^_= | sort; grep ^Sig[BI] /proc/self/status; ulimit -n; ls /proc/self/fd"
    env = {**os.environ, "LC_ALL": "C.UTF-8"}
    alone = subprocess.run(["sh", "-c", script], input=b"in\n", capture_output=True, env=env)
    under = run(
        "gflame", *root, "-o", tmp_path / "x.svg", "--", "sh", "-c", script, input=b"in\n", env=env
    )
    assert under.stdout == alone.stdout


def test_signals_and_job_control_reach_the_command(privileged, tmp_path):
    script = (
        "trap 'echo caught' USR1; kill -USR1 $$; sleep 30 & kill -STOP $!; sleep 0.5;"
        "grep -ci 'State:.t' /proc/$!/status; kill -CONT $!; sleep 0.5;"
        "grep -c 'State:.S' /proc/$!/status; kill $!"
    )
    assert (
        run("gflame", "-o", tmp_path / "x.svg", "--", "sh", "-c", script).stdout == "caught\n1\n1\n"
    )


def test_a_missing_command_is_an_error(privileged, tmp_path):
    fails("gflame", "--", "no-such-program", saying="cannot run no-such-program", status=127)
    fails("gprofile", "--", tmp_path, saying="Permission denied", status=126)


def test_the_command_does_not_run_if_the_output_cannot_be_written(privileged, tmp_path):
    fails(
        "gflame",
        "-o",
        tmp_path / "no/x.svg",
        "--",
        "touch",
        tmp_path / "ran",
        saying="cannot write",
    )
    assert not (tmp_path / "ran").exists()


def test_a_duration_ends_the_profile_but_not_the_command(privileged, tmp_path):
    script = f"{sys.executable} {PROGRAMS}/family.py 5; until [ -s {tmp_path}/x.svg ]; do sleep 0.1; done;"
    script += "grep TracerPid /proc/$$/status; exit 4"
    done = run("gflame", "-d", 5, "-o", tmp_path / "x.svg", "--", "sh", "-c", script, status=4)
    assert done.stdout == "made 5\nTracerPid:\t0\n"


def test_no_hold_leaves_the_command_untraced_and_still_follows_children(privileged):
    script = f"grep TracerPid /proc/$$/status; {sys.executable} {PROGRAMS}/family.py 50; true"
    done = run(
        "gflame", "--no-hold", "-w", "launches", "--format", "folded", "--", "sh", "-c", script
    )
    assert "TracerPid:\t0" in done.stderr
    assert parse_folded(done.stdout).total() > 0


def test_the_command_runs_on_when_the_tool_is_killed(root, tmp_path):
    script = (
        f"echo started; for i in 1 2 3; do {sys.executable} {PROGRAMS}/family.py 9; done; echo done"
    )
    argv = [BIN / "gprofile", *root, "--", "sh", "-c", script]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as tool:
        assert tool.stdout.readline() == "started\n"
        assert tool.stdout.readline() == "made 9\n"
        tool.kill()
        assert tool.stdout.read() == "made 9\nmade 9\ndone\n"


def test_a_signal_to_the_tool_ends_the_command_and_keeps_the_result(privileged, tmp_path):
    script = f"{sys.executable} {PROGRAMS}/family.py 9; touch {tmp_path}/ready; exec sleep 100"
    argv = [BIN / "gflame", "-w", "launches", "-o", tmp_path / "x.folded", "--", "sh", "-c", script]
    with subprocess.Popen(argv, start_new_session=True) as tool:
        eventually((tmp_path / "ready").exists, 60)
        tool.send_signal(signal.SIGTERM)
        assert tool.wait(30) == 143
    assert parse_folded((tmp_path / "x.folded").read_text()).total() == 9


def test_what_is_left_unseen_is_said(privileged):
    done = run("gprofile", "--", "sh", "-c", "sleep 2 >/dev/null 2>&1 & sleep 0.5")
    assert "it outlives the command" in done.stderr
    script = (
        "import rawcl, ctypes, threading, time, os; rawcl.Device()\n"
        "threading.Thread(target=lambda: (time.sleep(1.5), os._exit(0))).start()\n"
        "ctypes.CDLL(None).pthread_exit(None)"
    )
    done = run("gprofile", "--", sys.executable, "-c", script, cwd=PROGRAMS)
    assert "its main thread has exited" in done.stderr
