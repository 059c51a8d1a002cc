"""An output file that is checked before any work is done, and never replaced by a failure."""

import errno
import os
import stat
from contextlib import suppress
from typing import BinaryIO

from gpufs.errors import GpufsError


class Output:
    """A new file is written in place, so that it is there if the tool is killed. An existing
    one is replaced only by `keep`. Closing before that removes what was written."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.draft: str | None = None
        self._target = os.path.realpath(path)
        try:
            self.file: BinaryIO = open(self._open(), "wb")  # noqa: SIM115
        except OSError as error:
            raise self.failure(error) from None

    def _open(self) -> int:
        create = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        try:
            old = os.stat(self.path)
        except FileNotFoundError:
            if not self.path or self.path.endswith("/"):
                raise
            fd, self.draft = os.open(self._target, create, 0o666), self._target
            return fd
        # A pipe, a device, or a name such as /dev/stdout for a descriptor that is already open.
        if not stat.S_ISREG(old.st_mode) or self.path.startswith(
            ("/dev/std", "/dev/fd/", "/proc/")
        ):
            return os.open(self.path, os.O_WRONLY | os.O_APPEND)
        if not os.access(self._target, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        draft = f"{self._target}.{os.getpid()}.partial"
        fd, self.draft = os.open(draft, create, 0o600), draft
        with suppress(OSError):
            os.fchown(fd, old.st_uid, old.st_gid)
        os.fchmod(fd, stat.S_IMODE(old.st_mode))
        return fd

    @property
    def replaces(self) -> bool:
        return self.draft not in (None, self._target)

    def failure(self, error: OSError) -> GpufsError:
        return GpufsError(
            f"cannot write {self.path}: {error.strerror}",
            "Give -o a file in a folder that exists, has room and is yours to write in.",
        )

    def keep(self) -> None:
        self.file.close()
        if self.draft:
            os.replace(self.draft, self._target)
        self.draft = None

    def keep_draft(self) -> str | None:
        """Leaves what was written where it is, and returns that place."""
        draft, self.draft = self.draft, None
        return draft

    def close(self) -> None:
        with suppress(OSError):
            self.file.close()
        if self.draft:
            with suppress(OSError):
                os.unlink(self.draft)
