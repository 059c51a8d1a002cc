"""Older verifiers count stack more strictly than the kernel that the tests may be running on."""

import re
import subprocess
from collections import defaultdict

from harness import program

from gpufs.sources.installation import compiled


def test_every_chain_of_calls_fits_the_stack_of_linux_6_1():
    listing = subprocess.check_output(
        [program("llvm-objdump"), "-dr", compiled("capture.bpf.o")], text=True
    )
    frames, callees = {}, defaultdict(set)
    for name, body in re.findall(r"<([a-z]\w+)>:\n(.*?)(?=^\w+ <[a-z]|\Z)", listing, re.S | re.M):
        offsets = re.findall(r"(?:r10 - |= r10\n[^\n]*\+= -)(\w+)", body)
        frames[name] = -(-max([1, *(int(each, 0) for each in offsets)]) // 32) * 32
        callees[name] = set(re.findall(r"R_BPF_64_32\s+(\w+)", body))

    def chains(name):
        yield [name]
        yield from ([name, *rest] for callee in callees[name] for rest in chains(callee))

    found = [chain for name in frames if name.startswith("on_") for chain in chains(name)]
    assert 4 < max(map(len, found)) <= 8
    assert 256 < max(sum(frames[name] for name in chain) for chain in found) <= 512
