"""The container, pod and batch job that a process's cgroups give away."""

import re
from typing import NamedTuple

_CONTAINER = re.compile(r"[/:-]([0-9a-f]{64}|[0-9a-f]{32}-\d+)(?:\.scope)?(?:/|$)", re.MULTILINE)
_POD = re.compile(r"pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})")
_JOB = re.compile(r"slurm.*/job_(\d+)")


class Placement(NamedTuple):
    container: str | None
    pod: str | None
    job: str | None


def placement(cgroups: str) -> Placement:
    """Reads the text of /proc/PID/cgroup. Of nested containers, the innermost counts."""
    container, pod, job = (
        (pattern.findall(cgroups) or [None])[-1] for pattern in (_CONTAINER, _POD, _JOB)
    )
    return Placement(container, pod and pod.replace("_", "-"), job)
