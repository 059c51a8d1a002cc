import json
import random

import pytest
from harness import REPOSITORY

from gpufs import text
from gpufs.sources.cgroups import placement
from gpufs.tree.formats import keyed


def test_any_bytes_survive_escaping_on_one_harmless_line():
    chance = random.Random(1)
    pieces = [bytes([n]) for n in range(256)] + [
        b"\\x41",
        b"\\n",
        "é\u2028\u202e\x85名".encode(),
    ] * 20
    for _ in range(3000):
        original = text.decode(b"".join(chance.choices(pieces, k=6)))
        escaped = text.escape(original)
        assert len(escaped.splitlines()) == 1 and not any(c < " " for c in escaped)
        assert text.unescape(escaped.encode().decode()) == original
        assert text.printable(text.printable(original)) == text.printable(original)


def test_unknown_is_a_dash_and_a_real_dash_is_not():
    assert keyed({"a": None, "b": 0, "c": "-"}) == b"a -\nb 0\nc \\x2d\n"


def test_a_slurm_job_is_found_in_both_cgroup_versions():
    assert placement("0::/system.slice/n1_slurmstepd.scope/job_42/step_0\n").job == "42"
    assert placement("4:memory:/slurm/uid_1000/job_7/step_batch\n").job == "7"
    assert placement("0::/user.slice/user-1000.slice/session-3.scope\n") == (None, None, None)


def test_containers_and_pods_are_found_in_real_cgroup_files():
    path = REPOSITORY.parent / "shared/data/cgroup/container_metadata_discovery.json"
    if not path.exists():
        pytest.skip("the captured cgroup files are not beside this clone")
    for name, case in json.loads(path.read_text()).items():
        if "/proc/self/mountinfo" not in case["files"]:
            found = placement("\n".join(case["files"]["/proc/self/cgroup"]))
            assert (found.container, found.pod) == (case["containerId"], case["podId"]), name
