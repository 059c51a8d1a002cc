"""Programs that were not written for these tests."""

import importlib.util
import re
import sys

from harness import PROGRAMS, amount, folded, program, require

NAMED = re.compile(r";-;[^;]+_\[G\];(?!\[)\w+_\[G\]")


def named_share(stacks):
    share = sum(n for stack, n in stacks.items() if NAMED.search(";".join(stack))) / stacks.total()
    print(f"under named kernels: {share}")
    return share


def test_tinygrad_training_attached_late(start):
    require(importlib.util.find_spec("tinygrad"), "tinygrad, which needs Python 3.11")
    child = start(sys.executable, PROGRAMS / "train_tinygrad.py", env={"DEV": "CL"})
    child.answer()
    stacks = folded("-p", child.pid, "-d", 4)
    first_loss, last_loss = child.finish()
    assert last_loss < first_loss
    assert named_share(stacks) >= 0.95
    assert (
        amount(stacks, ";_start;", "py::train_step:", "py::CLProgram.__call__:")
        >= 0.95 * stacks.total()
    )


def test_clpeak_computing(privileged):
    stacks = folded("--", program("clpeak"), "--compute-integer", "--kernel-latency")
    assert named_share(stacks) >= 0.95
    assert amount(stacks, "clpeak;_start;", "[clpeak];clEnqueue") >= 0.95 * stacks.total()
    assert amount(stacks, "compute_integer_v4_[G]") > 0
