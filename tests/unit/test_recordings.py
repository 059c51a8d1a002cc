"""Stored recordings, whole and damaged. These need no privilege."""

import gzip
import io
import json
import os
import random
import subprocess

import pytest
from harness import FIXTURES, amount, fails, folded, require, run

from gpufs.errors import GpufsError
from gpufs.profile.model import WEIGHTS
from gpufs.profile.recording import read_recording
from gpufs.profile.report import report_lines
from gpufs.profile.svg import svg_lines

RECORDING = FIXTURES / "version-1.gpuprof"
PLAIN = gzip.decompress(RECORDING.read_bytes())


def load(data):
    return read_recording(io.BytesIO(data), "it")


def test_format_version_1_opens_whole():
    """The job wrote 1,000 bytes, launched `heavy` and `light` and read 200, five times over."""
    launches = folded(RECORDING, "-w", "launches")
    assert amount(launches, "python3;_start;", "py::heavy:job.py;", "-;jit_[G];alpha_[G]") == 5
    assert amount(launches, "py::light:job.py;", "beta_[G]") == launches.total() - 5 == 5
    assert folded(RECORDING, "-w", "copy").total() == 65536 + 5 * 1200
    assert folded(RECORDING, "-w", "alloc").total() == 65536
    records = [json.loads(line) for line in PLAIN.splitlines()]
    for weight, kind, key in (
        ("device", "run", "duration"),
        ("wait", "wait", "duration"),
        ("cpu", "cpu", "period"),
    ):
        total = sum(each[key] for each in records if each["type"] == kind)
        assert folded(RECORDING, "-w", weight).total() == total > 0
    assert run("gprofile", RECORDING).stdout.endswith("Lost: nothing\n")


def test_a_cut_anywhere_keeps_what_came_before():
    data, kept = RECORDING.read_bytes(), []
    for size in range(2, len(data), 53):
        try:
            profile = load(data[:size])
        except GpufsError as error:
            assert not kept and "truncated" in error.cause
            continue
        assert "was truncated" in profile.notes[-1]
        kept.append(profile.total("launches"))
    assert kept == sorted(kept)
    assert (kept[0], kept[-1]) == (0, 10)


@pytest.mark.parametrize(
    "data",
    [
        PLAIN,
        PLAIN.rstrip(),
        b"\xef\xbb\xbf" + PLAIN.replace(b"\n", b"\r\n\r\n"),
        PLAIN.decode().encode("utf-16"),
        gzip.compress(PLAIN[:999]) + gzip.compress(PLAIN[999:]),
        PLAIN.replace(b'{"type":"tick"', b'{"type":"novel","x":[1]}\n{"extra":1,"type":"tick"'),
    ],
    ids=["plain", "no last newline", "BOM and CRLF", "UTF-16", "two members", "a later release's"],
)
def test_other_spellings_give_the_same_profile(data):
    assert load(data) == load(RECORDING.read_bytes())


def test_a_damaged_line_is_counted():
    profile = load(PLAIN.replace(b'"type":"launch"', b'"type":"launch",,', 1))
    assert (profile.total("launches"), profile.lost.total()) == (9, 1)


def test_no_damage_causes_a_crash():
    chance, lines = random.Random(3), PLAIN.splitlines()
    odd = [0, -1, -5, 2**63, 10**30, 10**400, None, "", "x", [], [10**6], {}, 1.5]
    for _ in range(300):
        damaged = list(lines)
        for at in chance.sample(range(len(lines)), 25):
            record = json.loads(lines[at])
            record[chance.choice(list(record))] = chance.choice(odd)
            damaged[at] = json.dumps(record).encode()[: chance.choice([None, None, None, 20])]
        try:
            profile = load(b"\n".join(damaged))
        except GpufsError:
            assert damaged[0] != lines[0]
            continue
        assert "".join(report_lines(profile, 5))
        for weight in WEIGHTS.values():
            assert not profile.total(weight.name) or "".join(svg_lines(profile, weight, True))


def test_what_is_no_recording_is_explained(tmp_path):
    for data, saying in (
        (b"", "is empty"),
        (b"main;work 12\n", "is not a gpufs recording"),
        (os.urandom(5000).lstrip(b"\x1f"), "is not a gpufs recording"),
        (gzip.compress(b'{"traceEvents": []}'), "is not a gpufs recording"),
        (PLAIN.replace(b'"version":1', b'"version":9'), "has format version 9"),
        (PLAIN.replace(b'"version":1', b'"version":"1"'), "is damaged"),
        (PLAIN + PLAIN, "holds several recordings"),
    ):
        (tmp_path / "file").write_bytes(data)
        fails("gflame", tmp_path / "file", saying=saying)
    fails("gprofile", tmp_path / "absent", saying="cannot read")


def test_several_recordings_add_up():
    assert folded(RECORDING, RECORDING, "-w", "launches").total() == 20


def test_an_existing_output_is_replaced_with_its_mode_and_its_links(tmp_path):
    (tmp_path / "real.folded").touch(0o640)
    (tmp_path / "link.folded").symlink_to("real.folded")
    run("gflame", RECORDING, "-o", tmp_path / "link.folded")
    assert (tmp_path / "real.folded").read_text() == run(
        "gflame", RECORDING, "--format", "folded"
    ).stdout
    assert (tmp_path / "real.folded").stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir(tmp_path)) == ["link.folded", "real.folded"]


@pytest.mark.parametrize("tool", ["gflame", "gprofile"])
def test_a_closed_pipe_is_silent_and_a_full_one_is_not(tool):
    reading, writing = os.pipe()
    os.close(reading)
    assert run(tool, RECORDING, stdout=writing).stderr == ""
    os.close(writing)
    assert run(tool, RECORDING, preexec_fn=lambda: os.close(1)).stderr == ""
    with open("/dev/full", "w") as full:
        fails(tool, RECORDING, stdout=full, saying="No space left")


def test_flamegraph_pl_reads_the_folded_stacks():
    script = "/usr/share/perl5/Devel/NYTProf/flamegraph.pl"
    require(os.path.exists(script), "flamegraph.pl")
    stacks = run("gflame", RECORDING, "--format", "folded", "-w", "launches").stdout
    done = subprocess.run(["perl", script], input=stacks, capture_output=True, text=True)
    assert "all (10 samples" in done.stdout
    assert done.stderr == ""
