"""Runs the installed commands and the programs that they look at."""

import csv
import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parent.parent
PROGRAMS = REPOSITORY / "tests/programs"
FIXTURES = REPOSITORY / "tests/fixtures"
CONDA = REPOSITORY / "build/conda"
BIN = Path(sys.executable).parent
SYSTEM_PYTHON = "/usr/bin/python3"
ALICE, BOB = 61001, 61002


def require(condition, what):
    """CI must have everything. Elsewhere, a test that cannot run says why."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    require(found, names[0])
    return found


def as_user(uid):
    return {"user": uid, "group": uid, "extra_groups": [], "cwd": "/"}


def run(command, *arguments, status=0, env=None, folder=BIN, **options):
    """Runs one of our commands. Whatever the input, none may print a traceback."""
    if "stdout" not in options:
        options["stdout"] = subprocess.PIPE
    done = subprocess.run(
        [folder / command, *map(str, arguments)],
        stderr=subprocess.PIPE,
        text="input" not in options,
        env={**os.environ, **(env or {})},
        timeout=200,
        **options,
    )
    assert "Traceback" not in os.fsdecode(done.stderr), done.stderr
    assert done.returncode == status, done.stderr
    return done


def fails(command, *arguments, saying, status=1, **options):
    """One line, with the cause and then the fix."""
    done = run(command, *arguments, status=status, **options)
    (line,) = done.stderr.splitlines()
    assert saying in line
    assert ". " in line[line.index(saying) :]
    assert not done.stdout
    return line


def parse_folded(text):
    rows = (line.rpartition(" ") for line in text.splitlines())
    return Counter({tuple(stack.split(";")): int(amount) for stack, _, amount in rows})


def folded(*arguments, **options):
    return parse_folded(run("gflame", "--format", "folded", *arguments, **options).stdout)


def amount(stacks, *parts):
    """The weight of the stacks that have each part somewhere in a frame."""
    return sum(n for stack, n in stacks.items() if all(p in ";".join(stack) for p in parts))


def keyed(path):
    return dict(line.split(" ", 1) for line in Path(path).read_text().splitlines())


def table(path):
    lines = Path(path).read_text().splitlines()
    return list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))


def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(0.02)
    return found


class Child:
    """A program that answers in lines of JSON."""

    def __init__(self, *argv, env=None, **options):
        self.process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, **(env or {})},
            **options,
        )
        self.pid = self.process.pid

    def answer(self):
        return json.loads(self.process.stdout.readline())

    def send(self, code):
        print(json.dumps(code), file=self.process.stdin, flush=True)

    def do(self, code):
        self.send(code)
        return self.answer()

    def finish(self):
        self.process.stdin.close()
        answer = self.answer()
        self.process.wait(60)
        return answer

    def kill(self):
        self.process.kill()
        self.process.wait()


class Recording:
    """Reads `samples` straight from the tree, from before a block of code until after it."""

    def __init__(self, samples, path, options=""):
        self.path = path
        self._file = open(samples, "r+b", buffering=0)  # noqa: SIM115
        self._file.write(f"{options}\n".encode())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._file:
            self._file.write(b"stop\n")
            self.path.write_bytes(self._file.readall())

    def records(self, kind):
        records = map(json.loads, self.path.read_text().splitlines())
        return [record for record in records if record["type"] == kind]

    def folded(self, weight, *more):
        return folded(self.path, "-w", weight, *more)
