"""gps, gprofile and gflame on live programs."""

import base64
import gzip
import json
import os
import re
import signal
import subprocess
import time
from xml.etree import ElementTree

import pytest
from harness import (
    BIN,
    SYSTEM_PYTHON,
    amount,
    eventually,
    fails,
    folded,
    keyed,
    program,
    run,
    table,
)

NASTY = "<b>&amp;\"';]]></script>\n\x1b[2J\udcff"


def profiling(tree, child):
    eventually(lambda: keyed(tree / f"{child.pid}/status")["profiles"] == "1")


def test_gps_lists_with_and_without_a_mount(tree, puppet):
    assert json.loads(run("gps", "--json").stdout) == []
    child = puppet()
    child.do("d.launch()")
    (row,) = json.loads(run("gps", "--json", env={"GPUFS_ROOT": str(tree)}).stdout)
    assert list(row) == list(table(tree / "contexts")[0])
    assert (row["pid"], row["user"], row["api"], row["device"]) == (child.pid, "root", "opencl", 0)
    assert (row["launches"], row["memory_bytes"]) == (1, 65536)
    header, line = (each.split() for each in run("gps").stdout.splitlines())
    assert (
        dict(zip(header, line, strict=False)).items()
        >= {"PID": str(child.pid), "LAUNCHES": "-"}.items()
    )


def test_gps_imports_neither_trio_nor_pyfuse3(tree):
    for root in (["--root", tree], []):
        imported = run("gps", *root, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        modules = {line.rpartition("|")[2].strip() for line in imported.splitlines()}
        assert "gpufs.client.roots" in modules
        assert not {"trio", "pyfuse3"} & modules


def test_a_recording_stands_alone_and_gives_the_same_report(busy, tmp_path):
    child, path = busy(), tmp_path / "run.gpuprof"
    live = run("gprofile", "-p", child.pid, "-d", 1, "-o", path).stdout
    child.kill()
    assert run("gprofile", path).stdout == live
    for part in ("Kernels:", "alpha", "Device.launch (rawcl.py:", "clFinish", "Copies: none"):
        assert part in live
    records = [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]
    (module,) = (each for each in records if each["type"] == "module")
    assert b"_pocl_kernel_alpha" in base64.b64decode(module["data"])
    assert any("class Device" in each["text"] for each in records if each["type"] == "source")


def test_a_bad_pid_is_explained(tree, puppet):
    for root in (["--root", tree], []):
        fails("gflame", *root, "-p", 4194303, saying="there is no process with PID 4194303")
        fails("gprofile", *root, "-p", puppet(device=None).pid, saying="uses no accelerator")


def test_an_unwritable_output_is_found_before_sampling(busy, tmp_path):
    pid = busy().pid
    for tool in ("gflame", "gprofile"):
        for path in (tmp_path / "missing/out.svg", tmp_path, "/proc/out.svg"):
            fails(tool, "-p", pid, "-d", 1000, "-o", path, saying="cannot write")


def test_a_failed_run_leaves_an_existing_output_alone(puppet, tmp_path):
    old = tmp_path / "old.svg"
    old.write_text("precious")
    fails("gflame", "-p", 4194303, "-o", old, saying="no process")
    fails("gprofile", "-p", 4194303, "-o", old, saying="no process")
    fails("gflame", "-p", puppet().pid, "-d", 0.2, "-o", old, saying="nothing to draw")
    fails("gprofile", "-p", 4194303, "-o", tmp_path / "new", saying="no process")
    for tool in ("gflame", "gprofile"):
        run(tool, "-o", old, "--", "false", status=1)
    assert old.read_text() == "precious"
    assert os.listdir(tmp_path) == ["old.svg"]


def test_a_full_disk_costs_the_recording_but_not_the_report(busy):
    done = run("gprofile", "-p", busy().pid, "-d", 0.5, "-o", "/dev/full", status=1)
    assert "No space left" in done.stderr
    assert "alpha" in done.stdout


@pytest.mark.parametrize("ending", ["target exits", "Ctrl-C"])
def test_what_was_sampled_is_kept(tree, puppet, tmp_path, ending):
    child = puppet()
    child.do("d.launch(); d.finish()")
    argv = [
        BIN / "gprofile",
        "--root",
        tree,
        "-p",
        str(child.pid),
        "-d",
        "1000",
        "-o",
        tmp_path / "r",
    ]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as tool:
        profiling(tree, child)
        last_words = "def last_words(): d.launch(steps=100000); d.finish()\nlast_words()"
        if ending == "Ctrl-C":
            child.do(last_words)
            tool.send_signal(signal.SIGINT)
        else:
            child.send(last_words + "; os._exit(0)")
        _, messages = tool.communicate(timeout=30)
    assert tool.returncode == 0
    assert ("exited during the profile" in messages) == (ending == "target exits")
    assert amount(folded(tmp_path / "r"), ";_start;", "py::last_words:", "alpha_[G]", "_[g]") > 0


def test_the_recording_of_a_killed_tool_opens_up_to_the_cut(tree, busy, tmp_path):
    child = busy()
    with subprocess.Popen(
        [BIN / "gprofile", "--root", tree, "-p", str(child.pid), "-o", tmp_path / "r"]
    ) as tool:
        profiling(tree, child)
        time.sleep(1.5)
        tool.kill()
    done = run("gflame", tmp_path / "r", "--format", "folded")
    assert "was truncated" in done.stderr
    assert "alpha_[G]" in done.stdout


def test_nasty_names_stay_text_everywhere(puppet, record, view, tmp_path):
    child = puppet(os.fsencode(NASTY))
    child.do("ctypes.CDLL(None).prctl(15, b'a;b\\n<c>\\xff')")
    child.do(f"code = compile('d.launch(steps=200000); d.finish()', 'f', 'exec'); name = {NASTY!r}")
    with record(child) as recording:
        child.do(
            "exec(code.replace(co_name=name, co_qualname=name, co_filename=name.replace('/', '')))"
        )
    shown = "<b>&amp;\"';]]></script>\\n\\x1b[2J\\xff"

    ((stack, _),) = recording.folded("launches").items()
    assert stack[0] == "a\\x3bb\\n<c>\\xff"
    assert any(frame.startswith("py::" + shown.replace(";", "\\x3b")) for frame in stack)
    report = run("gprofile", recording.path).stdout
    assert shown in report and "\x1b" not in report
    run("gflame", recording.path, "-o", tmp_path / "x.svg")
    assert any(shown in (each.text or "") for each in ElementTree.parse(tmp_path / "x.svg").iter())
    page = view(tmp_path / "x.svg")
    assert any(shown in title for title in page.locator("#frames title").all_text_contents())
    assert page.locator("b").count() == 0


@pytest.mark.parametrize("source", ["pid", "command"])
def test_progress_shows_on_a_terminal_and_ctrl_c_keeps_the_graph(busy, public, tmp_path, source):
    tmux = [program("tmux"), "-S", tmp_path / "socket", "-f", "/dev/null"]

    def screen():
        return subprocess.check_output([*tmux, "capture-pane", "-p"], text=True, errors="replace")

    loop = "for n in range(10**9): d.launch(steps=99999); d.finish(); print('line', n)"
    (tmp_path / "job.py").write_text(f"from rawcl import Device; d = Device()\n{loop}")
    words = f"-p {busy().pid}" if source == "pid" else f"-- {SYSTEM_PYTHON} job.py"
    script = (
        f"trap : INT; PYTHONPATH={public}/programs {BIN}/gflame {words}; echo status $?; sleep 60"
    )
    subprocess.run(
        [*tmux, "new", "-d", "-x", "100", "-y", "20", "-c", tmp_path, "sh", "-c", script],
        check=True,
    )
    try:
        eventually(lambda: re.search(r"Sampling.* [1-9]\d\d launches, ", screen()), 60)
        *output, _ = screen().strip().splitlines()
        assert all(re.fullmatch(r"(line ?\d*)?", line) for line in output)
        subprocess.run([*tmux, "send-keys", "C-c"], check=True)
        eventually(lambda: "status" in screen(), 30)
        assert "gflame: wrote flame.svg" in screen()
        assert f"status {0 if source == 'pid' else 130}" in screen()
        assert "Sampling" not in screen()
    finally:
        subprocess.run([*tmux, "kill-server"], check=True)
    assert "alpha" in (tmp_path / "flame.svg").read_text()
