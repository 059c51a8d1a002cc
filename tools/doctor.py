"""Tries each thing that gpufs needs."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from gpufs import text
from gpufs.client.contexts import list_contexts
from gpufs.client.roots import FolderRoot, Root, open_root
from gpufs.errors import GpufsError
from gpufs.mount import mountpoint


class Finding(NamedTuple):
    verdict: str  # ok, warn (something is lost) or FAIL (nothing can be profiled)
    subject: str
    detail: str

    def line(self) -> str:
        return f"{self.verdict:<5} {self.subject:<9} {text.printable(self.detail)}\n"


def _fuse() -> Finding:
    try:
        mountpoint.check_fuse()
    except GpufsError as error:
        return Finding("warn", "fuse", str(error))
    return Finding("ok", "fuse", "/dev/fuse opens, and fusermount3 is installed")


def _ptrace() -> Finding:
    scope = 0
    with suppress(OSError), open("/proc/sys/kernel/yama/ptrace_scope") as setting:
        scope = int(setting.read())
    if scope == 3 or (scope == 2 and os.geteuid() != 0):
        return Finding(
            "warn",
            "ptrace",
            f"kernel.yama.ptrace_scope is {scope}, so `-- COMMAND` may miss first calls. Set it to 1.",
        )
    return Finding("ok", "ptrace", "Yama does not stop `-- COMMAND` from seeing first calls")


def _through(root: Root) -> Iterator[Finding]:
    if isinstance(root, FolderRoot):
        yield Finding("ok", "mount", root.folder)
    else:
        yield Finding(
            "warn", "mount", "none, so each tool needs its own privilege. Run `sudo gpufs mount`."
        )
        yield _fuse()
    with suppress(OSError):  # a tree inside a tool loads BPF only for a profile
        root.open("samples").close()
    daemon = root.keyed("daemon")
    if daemon["capture"] == "on":
        yield Finding(
            "ok", "bpf", f"the programs load on Linux {os.uname().release}, with {daemon['probes']}"
        )
    else:
        yield Finding("FAIL", "bpf", f"{daemon['capture_problem']}. {daemon['capture_fix']}")
    if daemon["discovery"] == "polling":
        yield Finding("warn", "discovery", "by polling, up to a second late. Give it CAP_PERFMON.")
    if daemon["lost_events"] != "0" or daemon["internal_errors"] != "0":
        losses = f"{daemon['lost_events']} lost events and {daemon['internal_errors']} errors"
        yield Finding(
            "warn", "daemon", f"{losses}. See each context's `stats`, and the system log."
        )

    try:
        name = root.keyed("devices/0/info")["name"]
        yield Finding(
            "ok", "device", f"{name}, through PoCL: device time and instructions are measured"
        )
    except FileNotFoundError:
        yield Finding(
            "warn",
            "device",
            "no PoCL, the one driver that gives device time; other OpenCL drivers give calls"
            " and stacks. To try it: `apt-get install pocl-opencl-icd`.",
        )
    pids = sorted({str(row["pid"]) for row in list_contexts(root)})
    yield Finding("ok", "programs", f"{len(pids)} found")
    for pid in pids:
        with suppress(OSError):
            if problems := root.keyed(f"{pid}/status")["problems"]:
                yield Finding("warn", f"PID {pid}", problems)


def examine(folder: str | None) -> list[Finding]:
    try:
        with closing(open_root(folder)) as root:
            return [*_through(root), _ptrace()]
    except GpufsError as error:
        return [Finding("FAIL", "tree", str(error)), _fuse()]
