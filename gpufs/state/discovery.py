"""Says which processes are worth a look, and when."""

import os
import select
import time
from collections.abc import Container

from gpufs.capture.program import Loaded, is_accelerator_library
from gpufs.sources.activity import Activity, Forked, Mapped
from gpufs.sources.process import all_pids

_POLL_PERIOD = 1.0
# A forked child usually execs at once, and is then of no interest.
_FORK_GRACE = 0.15
# Lets a burst of mappings gather into one look.
_GATHER = 0.002
# A file's number and name can be reused for other contents.
_MEMORY_SPAN = 60.0


def _size(pid: int) -> bytes:
    try:
        with open(f"/proc/{pid}/statm", "rb", buffering=0) as file:
            return file.read(256).partition(b" ")[0]
    except OSError:
        return b""


class Discovery:
    """Follows the kernel's reports of new code where it may, and polls /proc otherwise."""

    def __init__(self) -> None:
        self._activity: Activity | None
        try:
            self._activity = Activity()
        except OSError:
            self._activity = None
        self._interrupt = os.eventfd(0, os.EFD_CLOEXEC)
        self._poller = select.poll()
        for fd in (self._interrupt, *(self._activity.fds if self._activity else ())):
            self._poller.register(fd, select.POLLIN)
        self._ordinary: set[tuple[int, str]] = set()
        self._forgot_at = self._polled_at = time.monotonic()
        self._forks: dict[int, float] = {}
        self._sizes: dict[int, bytes] = {}

    @property
    def method(self) -> str:
        return "events" if self._activity else "polling"

    def saw(self, loaded: Loaded) -> None:
        """Remembers the files that are no reason to look at a process."""
        self._ordinary.update(
            (image.mapping.inode, image.mapping.path)
            for image in loaded.images
            if image.readable and not is_accelerator_library(image)
        )

    def _resized(self) -> set[int]:
        before, self._sizes = self._sizes, {pid: _size(pid) for pid in all_pids()}
        self._polled_at = time.monotonic()
        return {pid for pid, size in self._sizes.items() if size != before.get(pid)}

    def wait(self, timeout: float, known: Container[int]) -> set[int]:
        now = time.monotonic()
        timeout = min([timeout, *(due - now for due in self._forks.values())])
        if self._poller.poll(max(timeout, 0) * 1000):
            time.sleep(_GATHER)
        now = time.monotonic()
        if now - self._forgot_at > _MEMORY_SPAN:
            self._ordinary, self._forgot_at = set(), now
        if not self._activity:
            return self._resized() if now - self._polled_at >= _POLL_PERIOD else set()

        pids = set()
        for event in self._activity.read():
            if isinstance(event, Mapped):
                is_new = event.inode and (event.inode, event.path) not in self._ordinary
                if is_new or event.pid in known:
                    pids.add(event.pid)
            elif not isinstance(event, Forked):
                pids |= self._resized()
            elif event.parent in known or event.parent in self._forks or event.parent in pids:
                self._forks[event.pid] = now + _FORK_GRACE
        due = {pid for pid, when in self._forks.items() if when <= now}
        for pid in due:
            del self._forks[pid]
        return (pids | due) - {0}  # 0 is a process outside our PID namespace

    def interrupt(self) -> None:
        os.eventfd_write(self._interrupt, 1)

    def close(self) -> None:
        os.close(self._interrupt)
        if self._activity:
            self._activity.close()
