"""Arguments, and the manual that describes them."""

import re
import subprocess

import pytest
from harness import FIXTURES, REPOSITORY, fails, program, run

RECORDING = FIXTURES / "version-1.gpuprof"


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        (["gflame"], "name one source"),
        (["gflame", "--"], "name one source"),
        (["gprofile", "-a", "-p", "1"], "name one source"),
        (["gflame", "-p", "abc"], "not a whole number"),
        (["gflame", "-p", "0"], "not a whole number"),
        (["gflame", "-a", "-d", "nan"], "not a positive number"),
        (["gflame", "-a", "-F", "99999"], "from 1 to 10000"),
        (["gflame", "-a", "-w", "heat"], "invalid choice"),
        (["gflame", "-a", "-o", "x.png"], "no format ends in .png"),
        (["gflame", RECORDING, "-d", "1"], "for live sources"),
        (["gprofile", RECORDING, "-o", "copy"], "saves a live capture"),
        (["gps", "extra"], "unrecognized"),
        (["gpufs"], "required"),
    ],
)
def test_wrong_usage_exits_with_2(arguments, saying):
    fails(*arguments, saying=saying, status=2)


def test_gps_reads_a_copy_of_a_tree_and_explains_anything_else(tmp_path):
    fails("gps", "--root", tmp_path, saying="is not a gpufs tree")
    (tmp_path / "version").write_text("1\n")
    (tmp_path / "contexts").write_text("command\tlater\tpid\nsleep 1\tx\t12\n")
    assert run("gps", "--root", tmp_path).stdout.split("\n")[1].split() == [
        "12",
        *"-------",
        "sleep",
        "1",
    ]
    (tmp_path / "samples").write_text("precious")
    fails("gflame", "--root", tmp_path, "-a", saying="is a copy of a tree")
    assert (tmp_path / "samples").read_text() == "precious"
    (tmp_path / "contexts").write_text("pid\tuser\n12\n")
    fails("gps", "--root", tmp_path, saying="is damaged")


@pytest.mark.parametrize(
    "command", ["gps", "gprofile", "gflame", "gpufs mount", "gpufs unmount", "gpufs doctor"]
)
def test_every_option_is_in_the_man_page(command):
    words = command.split()
    page = (REPOSITORY / f"man/{words[0]}.1").read_text()
    for option in set(re.findall(r"--[a-z-]+", run(*words, "--help").stdout)) - {"--help"}:
        assert re.search(rf"(Fl|,) {option[1:]}\b", page)


def test_the_man_pages_are_well_formed():
    pages = sorted((REPOSITORY / "man").iterdir())
    done = subprocess.run(
        [program("mandoc"), "-Tlint", "-Wwarning", *pages], capture_output=True, text=True
    )
    assert (len(pages), done.stdout) == (5, "")
