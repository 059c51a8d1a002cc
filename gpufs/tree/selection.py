"""Which contexts one stream covers."""

import errno
from contextlib import suppress

from gpufs.sources.process import Process
from gpufs.state.context import Context
from gpufs.tree.access import Caller
from gpufs.tree.handles import refusal

_MAX_ANCESTORS = 256


def _is_alive(process: Process) -> bool:
    return process.is_same_program()  # its memory is not held, so an exec is no end


class Selection:
    """Some contexts, or a process and its descendants, or else all; never more than the caller
    may inspect."""

    def __init__(self, caller: Caller, contexts: list[Context], ancestor: int | None) -> None:
        self.contexts = contexts
        self._caller = caller
        self._ancestor = None if ancestor is None else self._inspectable(ancestor)
        self._followed: dict[int, Process] = {}

    def _inspectable(self, tid: int) -> Process:
        try:
            process = Process(int(Process(tid).status()["Tgid"]))
        except OSError:
            raise refusal(errno.ESRCH) from None
        if not self._caller.may_see(process):
            raise refusal(errno.ESRCH)
        if not self._caller.may_inspect(process):
            raise refusal(errno.EACCES)
        return process

    @property
    def is_everything(self) -> bool:
        return not self.contexts and not self._ancestor

    @property
    def is_tree(self) -> bool:
        return self._ancestor is not None

    def follow(self, tid: int) -> int:
        """Adds the thread's process to the tree, even if it is orphaned later. Returns its PID."""
        if not self._ancestor:
            raise refusal(errno.EINVAL)
        process = self._inspectable(tid)
        self._followed[process.pid] = process
        return process.pid

    def follows(self, process: Process) -> bool:
        followed = self._followed.get(process.pid)
        return followed is not None and _is_alive(followed)

    def forget_exited(self) -> None:
        for pid, process in self._followed.copy().items():
            if not _is_alive(process) and self._followed.get(pid) is process:
                del self._followed[pid]

    def survivors(self) -> list[int]:
        """The descendants that are running though their ancestor is not."""
        if not self._ancestor or _is_alive(self._ancestor):
            return []
        return [pid for pid, process in self._followed.copy().items() if _is_alive(process)]

    def _descends(self, process: Process) -> bool:
        with suppress(OSError):
            for _ in range(_MAX_ANCESTORS):
                if self._ancestor and process.pid == self._ancestor.pid:
                    return _is_alive(self._ancestor)
                if self.follows(process):
                    return True
                process = Process(process.parent())
        return False

    def covers(self, context: Context) -> bool:
        if self.contexts and context not in self.contexts:
            return False
        if self._ancestor and not self._descends(context.process):
            return False
        return self._caller.may_inspect(context.process)
