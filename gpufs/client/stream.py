"""Takes a profile through a tree's `samples` file."""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress

from gpufs.client.roots import CHUNK, File, Root
from gpufs.errors import GpufsError


def _open_samples(root: Root) -> File:
    try:
        return root.open("samples", os.O_RDWR)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
    daemon = root.keyed("daemon")
    raise GpufsError(f"cannot trace: {daemon['capture_problem']}", daemon["capture_fix"] or "")


def _check_target(root: Root, pid: int) -> None:
    denied = GpufsError(
        f"cannot trace PID {pid}: you have no right to ptrace it", "Run as its user, or use sudo."
    )
    try:
        root.open(f"{pid}/maps").close()
        if root.keyed(f"{pid}/status")["probes"] == "paused":
            raise GpufsError(
                f"probing of PID {pid} is paused", f"Write `resume` to the tree's {pid}/ctl."
            )
        return
    except PermissionError:
        raise denied from None
    except (FileNotFoundError, ProcessLookupError):
        pass
    if not os.path.exists(f"/proc/{pid}"):
        raise GpufsError(f"there is no process with PID {pid}", "Run `gps` to list the PIDs.")
    _open_samples(root).close()  # with no privilege, the tree may be blind to it
    raise GpufsError(
        f"PID {pid} uses no accelerator that gpufs knows",
        "Run `gps` to list those that do, or follow a program from its start with `-- COMMAND`.",
    )


class Stream:
    """Profiles some PIDs, or a process and its descendants, or else all that the user may see."""

    def __init__(
        self,
        root: Root,
        *,
        pids: Sequence[int] = (),
        tree: int | None = None,
        hz: int | None = None,
        seconds: float | None = None,
        code: bool = False,
    ) -> None:
        for pid in pids:
            _check_target(root, pid)
        options = {
            "pid": ",".join(map(str, pids)),
            "tree": tree,
            "hz": hz,
            "duration": seconds,
            "code": int(code),
        }
        line = " ".join(f"{key}={value}" for key, value in options.items() if value)
        self._file = _open_samples(root)
        try:
            self._file.write(f"{line}\n".encode())
        except OSError as error:
            self._file.close()
            raise GpufsError(
                f"the profile could not start ({error.strerror})",
                "Run `gps` to see whether the program is still there.",
            ) from None
        self._offset = 0

    def read(self) -> bytes:
        """Waits for a quarter of a second at most. Empty once the profile has ended."""
        data = self._file.read(self._offset, CHUNK)
        self._offset += len(data)
        return data

    def follow(self, tid: int) -> bool:
        """Returns once the thread's process is probed as far as it can be. False if refused."""
        try:
            self._file.write(f"follow={tid}\n".encode())
        except OSError as error:
            return error.errno != errno.EACCES
        return True

    def stop(self) -> None:
        """What is left can still be read."""
        self._file.write(b"stop\n")

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()
