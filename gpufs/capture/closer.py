"""Removes probes aside, because closing one blocks for up to 100 ms."""

import os
import queue
import subprocess
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

_THREADS = 8
_GIVE_WAY_SECONDS = 0.3
_MOST_POSTPONED = 2000


class Closer:
    """Without `multi` there is a descriptor for every probe, and the kernel opens and closes
    them all under one lock."""

    def __init__(self, *, multi: bool) -> None:
        self._multi = multi
        self._links: queue.Queue[int | None] = queue.Queue()
        self._not_before = 0.0
        self._threads = [
            threading.Thread(target=self._work, name="gpufs-closer", daemon=True)
            for _ in range(_THREADS if multi else 1)
        ]
        for thread in self._threads:
            thread.start()

    def _work(self) -> None:
        while (link := self._links.get()) is not None:
            while time.monotonic() < self._not_before and self._links.qsize() < _MOST_POSTPONED:
                time.sleep(_GIVE_WAY_SECONDS / 10)
            os.close(link)

    def give_way(self) -> None:
        """Probes are about to be attached, and a process may be waiting for them."""
        if not self._multi:
            self._not_before = time.monotonic() + _GIVE_WAY_SECONDS

    def close(self, links: Iterable[int]) -> None:
        for link in links:
            self._links.put(link)

    def _bequeath(self) -> None:
        """Only the last close is slow, so a child that exits just after ours makes it."""
        links = []
        with suppress(queue.Empty):
            while link := self._links.get_nowait():
                links.append(link)
        heir, nothing = None, subprocess.DEVNULL
        with suppress(OSError):
            heir = subprocess.Popen(
                ["/bin/sh", "-c", "read -r _"],
                stdin=subprocess.PIPE,
                stdout=nothing,
                stderr=nothing,
                pass_fds=links,
                cwd="/",
            )
        for link in links:
            os.close(link)
        if heir:
            threading.Thread(target=heir.communicate, daemon=True).start()

    def finish(self, *, wait: bool) -> None:
        """Without `wait`, probes that are slow to remove may linger for some seconds."""
        self._not_before = 0
        if not wait and self._links.qsize() > len(self._threads):
            self._bequeath()
        for _ in self._threads:
            self._links.put(None)
        for thread in self._threads:
            thread.join()
