"""What gpufs costs a target: for one launch beside an empty uprobe, and as a slowdown.

Every condition is measured on one process in each round, so that drift hits them all alike.
Needs root. Exits 1 if a whole stack costs more than its budget.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path

from tabulate import tabulate

from gpufs.capture import probes
from gpufs.capture.program import Program, open_files
from gpufs.client.roots import FolderRoot
from gpufs.client.stream import Stream
from gpufs.profile.builder import Builder
from gpufs.profile.model import Profile
from gpufs.sources.process import Process
from gpufs.symbols import x86

HERE = Path(__file__).parent
GPUFS = Path(sys.executable).with_name("gpufs")
ROUNDS = 9
BUDGET = 10
LAUNCH = "clEnqueueNDRangeKernel"
# The function, then the Python frames to add, its first argument, and the launches.
SHALLOW, DEEP = "refused_launches 0 0 10000", "refused_launches 28 80 10000"
WORKLOADS = ("real_launches 0 0 10000", "real_launches 0 1000 2000", "real_launches 0 30000 100")


class Target:
    def __init__(self, library: Path) -> None:
        command = [sys.executable, str(HERE / "target.py"), str(library)]
        self._child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.pid = self._child.pid

    def time(self, loop: str) -> float:
        assert self._child.stdin and self._child.stdout
        print(loop, file=self._child.stdin, flush=True)
        return float(self._child.stdout.readline())

    def close(self) -> None:
        self._child.communicate()


@contextmanager
def empty_uprobe(pid: int) -> Iterator[None]:
    """Where gpufs puts its own, and attached in the same way."""
    image = next(
        i for i in Program(Process(pid), open_files()).refresh().images if LAUNCH in i.exports
    )
    assert image.elf
    address, size = image.exports[LAUNCH]
    offset = image.elf.offset_of(
        address + x86.cheap_probe_offset(image.elf.read_code(address, size))
    )
    multi = probes.supports_multi()
    program = probes.empty_program(multi)
    links = probes.attach(
        program, image.elf.fd, pid, [(offset or 0, 0)], returns=False, multi=multi
    )
    yield
    for fd in (*links, program):
        os.close(fd)


@contextmanager
def mounted(folder: Path) -> Iterator[None]:
    subprocess.run([GPUFS, "mount", folder], check=True)
    try:
        yield
    finally:
        subprocess.run([GPUFS, "unmount", folder], check=True)


@contextmanager
def profiled(folder: Path, pid: int, profiles: list[Profile]) -> Iterator[None]:
    builder = Builder("the stream")

    def read() -> None:
        while data := stream.read():
            builder.feed(data)

    with mounted(folder), closing(Stream(FolderRoot(str(folder)), pids=[pid])) as stream:
        (reader := threading.Thread(target=read)).start()
        yield
        stream.stop()
        reader.join()
    profiles.append(builder.finish())


def spread(values: list[float], unit: str = "x") -> str:
    low, middle, high = statistics.quantiles(values, n=4)
    return f"{middle:.2f}{unit} ({low:.2f} to {high:.2f})"


def depths(profile: Profile) -> list[str]:
    """Of the shallow and the deep loop's stacks, as they were really captured."""
    found = {
        tuple(sum(frame.kind == kind for frame in stack) for kind in ("native", "python"))
        for stack in profile.weights["launches"]
        if stack[1].name == "_start" and any(frame.name == "refused_launches" for frame in stack)
    }
    return [f"{native} native and {python} Python frames" for native, python in sorted(found)]


def measure(work: Path, profiles: list[Profile]) -> dict[tuple[str, str], list[float]]:
    library, folder = work / "launcher.so", work / "gpuproc"
    compile_flags = ["-O2", "-fomit-frame-pointer", "-shared", "-fPIC"]
    subprocess.run(
        ["cc", *compile_flags, HERE / "launcher.c", "-lOpenCL", "-o", library], check=True
    )
    times = defaultdict(list)
    with closing(Target(library)) as target:
        target.time(WORKLOADS[0])
        conditions: dict[str, Callable[[], AbstractContextManager[None]]] = {
            "bare": nullcontext,
            "empty": lambda: empty_uprobe(target.pid),
            "mounted": lambda: mounted(folder),
            "profiled": lambda: profiled(folder, target.pid, profiles),
        }
        for _ in range(ROUNDS):
            for name, condition in conditions.items():
                with condition():
                    for loop in (SHALLOW, DEEP, *WORKLOADS):
                        target.time(loop.rpartition(" ")[0] + " 10")  # lets the rules be learnt
                        time.sleep(0.3)  # and the daemon catch up
                        times[name, loop].append(target.time(loop))
    return times


def main() -> int:
    profiles: list[Profile] = []
    with tempfile.TemporaryDirectory() as work:
        times = measure(Path(work), profiles)

    def added(name: str, loop: str) -> list[float]:
        return [(a - b) / 1000 for a, b in zip(times[name, loop], times["bare", loop], strict=True)]

    def ratios(above: list[float], below: list[float]) -> list[float]:
        return [a / b for a, b in zip(above, below, strict=True)]

    shallow, deep = depths(profiles[-1])
    costs = {
        "empty uprobe": ("empty", SHALLOW),
        "counted": ("mounted", SHALLOW),
        shallow: ("profiled", SHALLOW),
        deep: ("profiled", DEEP),
    }
    relative = {
        k: ratios(added(name, loop), added("empty", loop)) for k, (name, loop) in costs.items()
    }
    print(f"Medians of {ROUNDS} rounds, with quartiles.\n")
    rows = [(key, spread(added(*costs[key]), " us"), spread(relative[key])) for key in costs]
    print(tabulate(rows, ("one launch", "added", "beside an empty uprobe")), end="\n\n")
    rows = [
        (
            f"{1e9 / statistics.median(times['bare', loop]):,.0f}",
            spread(ratios(times["mounted", loop], times["bare", loop])),
            spread(ratios(times["profiled", loop], times["bare", loop])),
        )
        for loop in WORKLOADS
    ]
    print(tabulate(rows, ("launches a second", "run time, mounted", "run time, profiled")))
    print(f"\nLost while profiling: {sum(profile.lost.total() for profile in profiles)}")
    return int(statistics.median(relative[deep]) > BUDGET)


if __name__ == "__main__":
    sys.exit(main())
