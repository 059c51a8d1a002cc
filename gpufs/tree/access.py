"""Who may see what. The kernel is asked, as the caller, what it allows in /proc."""

import os
from functools import cached_property

from gpufs.sources.credentials import Credentials, acting_as
from gpufs.sources.process import Process


class Caller:
    """The thread that made a request, with the user and group that the kernel gave for it."""

    def __init__(self, tid: int, uid: int, gid: int) -> None:
        self._tid = tid
        self.uid = uid
        self._gid = gid

    @classmethod
    def this_process(cls) -> "Caller":
        return cls(os.getpid(), os.geteuid(), os.getegid())

    @cached_property
    def _identity(self) -> tuple[Credentials, int | None]:
        """Its credentials, and its user namespace if that is not ours.

        A caller that our /proc does not show gets its ids and no capability.
        """
        try:
            thread = Process(self._tid)
            found, namespace = thread.credentials(), thread.user_namespace()
        except OSError:
            return Credentials(self.uid, self._gid), None
        foreign = namespace if namespace != os.stat("/proc/self/ns/user").st_ino else None
        if (found.uid, found.gid) != (self.uid, self._gid):
            return Credentials(self.uid, self._gid), foreign
        return found, foreign

    def _can_open(self, process: Process, name: str) -> bool:
        try:
            with acting_as(self._identity[0]):
                os.close(process.open(name))
        except OSError:
            return False
        return True

    def may_see(self, process: Process) -> bool:
        """False only where /proc is mounted with `hidepid`."""
        return self._can_open(process, "status")

    def may_inspect(self, process: Process) -> bool:
        """The ptrace check that guards /proc/PID/maps."""
        namespace = self._identity[1]
        try:
            if namespace is not None and namespace != process.user_namespace():
                return False
            # Once a process has no memory its maps open for anyone.
            return self._can_open(process, "maps") and process.state() not in "ZX"
        except OSError:
            return False

    def may_see_linux_frames(self) -> bool:
        administrator, performance_monitor = 1 << 21, 1 << 38
        return bool(self._identity[0].capabilities & (administrator | performance_monitor))
