"""One process, through /proc."""

import errno
import os
import stat
import struct
import weakref
from contextlib import suppress
from typing import NamedTuple

from gpufs.linux import Syscall, syscall
from gpufs.sources.credentials import Credentials, acting_as
from gpufs.text import decode

_RESOLVE_NO_MAGICLINKS = 0x02
_RESOLVE_IN_ROOT = 0x10
_EXITING = 0x04
_DELETED = " (deleted)"


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    inode: int
    path: str


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _reopen_regular(handle: int) -> int:
    """Turns an O_PATH descriptor into a readable one. FIFOs and devices are never opened."""
    try:
        if not stat.S_ISREG(os.fstat(handle).st_mode):
            raise OSError(errno.EINVAL, "not a regular file")
        return os.open(f"/proc/thread-self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK)
    finally:
        os.close(handle)


class Process:
    """Holds the process's /proc folder open, so a reused PID is never mistaken for it.

    A thread's id works too. Methods raise OSError once the process is gone.
    """

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._folder = self._keep(os.open(f"/proc/{pid}", os.O_RDONLY | os.O_DIRECTORY))
        self._memory: int | None = None
        self._root: int | None = None
        self._credentials: Credentials | None = None
        self._cwd = "/"

    def _keep(self, fd: int) -> int:
        weakref.finalize(self, os.close, fd).atexit = False
        return fd

    def open(self, name: str, flags: int = os.O_RDONLY) -> int:
        return os.open(name, flags, dir_fd=self._folder)

    def stat(self, name: str) -> os.stat_result:
        return os.stat(name, dir_fd=self._folder)

    def read(self, name: str) -> bytes:
        with open(self.open(name), "rb", buffering=0) as file:
            return file.readall()

    def hold(self) -> None:
        """Pins the program now running, as far as that is allowed, so that its files can still
        be found just after it exits."""
        with suppress(OSError):
            self._last_credentials()
            self._working_folder()
            self._root = self._keep(self.open("root", os.O_PATH))
        with suppress(OSError):
            self._memory = self._keep(self.open("mem"))

    def is_same_program(self) -> bool:
        """False after an exit, and after an exec if the memory is held."""
        try:
            if self._memory is not None:
                # Memory that is still in use fails at address 0; memory that is gone is empty.
                with suppress(OSError):
                    if not os.pread(self._memory, 1, 0):
                        return False
            return self.state() not in "ZX"
        except OSError:
            return False

    def _stat_fields(self) -> list[bytes]:
        return self.read("stat").rpartition(b")")[2].split()

    def state(self) -> str:
        return self._stat_fields()[0].decode()

    def parent(self) -> int:
        return int(self._stat_fields()[1])

    def cpu_ns(self) -> int:
        return sum(map(int, self._stat_fields()[11:13])) * 10**9 // os.sysconf("SC_CLK_TCK")

    def has_lost_main_thread(self) -> bool:
        """Whether other threads run on after it. /proc then shows the process as dead."""
        try:
            if self.state() != "Z":
                return False
            others = (Process(tid) for tid in self.threads() - {self.pid})
            return any(not int(each._stat_fields()[6]) & _EXITING for each in others)
        except OSError:
            return False

    def name(self) -> str:
        return decode(self.read("comm").removesuffix(b"\n"))

    def command(self) -> str:
        return decode(self.read("cmdline").rstrip(b"\0").replace(b"\0", b" "))

    def executable(self) -> str:
        return os.readlink("exe", dir_fd=self._folder).removesuffix(_DELETED)

    def status(self) -> dict[str, str]:
        lines = decode(self.read("status")).split("\n")
        return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}

    def threads(self) -> set[int]:
        folder = self.open("task", os.O_RDONLY | os.O_DIRECTORY)
        try:
            return {int(name) for name in os.listdir(folder)}
        finally:
            os.close(folder)

    def user_namespace(self) -> int:
        return self.stat("ns/user").st_ino

    def credentials(self) -> Credentials:
        """As used for files. Capabilities in another user namespace count for nothing here."""
        status = self.status()
        native = self.user_namespace() == os.stat("/proc/self/ns/user").st_ino
        return Credentials(
            uid=int(status["Uid"].split()[3]),
            gid=int(status["Gid"].split()[3]),
            groups=tuple(int(group) for group in status["Groups"].split()),
            capabilities=int(status["CapEff"], 16) if native else 0,
        )

    def _last_credentials(self) -> Credentials:
        with suppress(OSError):
            self._credentials = self.credentials()
        if not self._credentials:
            raise ProcessLookupError(errno.ESRCH, "its rights are unknown")
        return self._credentials

    def _working_folder(self) -> str:
        with suppress(OSError):
            self._cwd = os.readlink("cwd", dir_fd=self._folder)
        return self._cwd

    def code_mappings(self) -> list[Mapping]:
        found = []
        for line in self.read("maps").split(b"\n"):
            span, _, rest = line.partition(b" ")
            if rest[2:3] != b"x":
                continue
            _, offset, _, inode, *named = rest.split(maxsplit=4)
            start, _, end = span.partition(b"-")
            path = decode(b"".join(named).replace(b"\\012", b"\n")).removesuffix(_DELETED)
            found.append(Mapping(int(start, 16), int(end, 16), int(offset, 16), int(inode), path))
        return found

    def read_memory(self, address: int, size: int) -> bytes:
        """As much as can be read, which may be nothing."""
        if self._memory is None:
            return b""
        try:
            return os.pread(self._memory, size, address)
        except (OSError, OverflowError):
            return b""

    def _find_in_root(self, path: str) -> int:
        how = struct.pack(
            "QQQ", os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_IN_ROOT | _RESOLVE_NO_MAGICLINKS
        )
        root = self.open("root", os.O_PATH) if self._root is None else os.dup(self._root)
        try:
            return syscall(Syscall.OPENAT2, root, os.fsencode(path), how, len(how))
        finally:
            os.close(root)

    def open_mapped(self, mapping: Mapping) -> int:
        """The file behind a mapping: even a deleted one, given the privilege."""
        try:
            handle = self.open(f"map_files/{mapping.start:x}-{mapping.end:x}", os.O_PATH)
        except OSError:
            handle = self._find_in_root(mapping.path)
        if os.fstat(handle).st_ino != mapping.inode:
            os.close(handle)
            raise OSError(errno.ESTALE, "the file was replaced")
        return _reopen_regular(handle)

    def open_named(self, path: str) -> int:
        """A file that the process merely names, found in its root and with its rights."""
        path = os.path.join(self._working_folder(), path)
        try:
            with acting_as(self._last_credentials()):
                return _reopen_regular(self._find_in_root(path))
        except UnicodeError as error:
            raise OSError(errno.ENOENT, "not a file name") from error

    def read_named(self, path: str, limit: int) -> bytes | None:
        """The whole of such a file, or None if it cannot be read or is over the limit."""
        try:
            with open(self.open_named(path), "rb") as file:
                data = file.read(limit + 1)
        except OSError:
            return None
        return data if data is not None and len(data) <= limit else None
