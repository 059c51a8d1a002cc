"""The places where a tree can be."""

import errno
import os
from abc import ABC, abstractmethod
from contextlib import closing
from typing import Protocol

from gpufs.errors import GpufsError
from gpufs.text import UNKNOWN, decode, unescape

DEFAULT_FOLDER = "/gpuproc"
CHUNK = 1 << 20
_TREE_VERSION = b"1"

Fields = dict[str, str | None]


class File(Protocol):
    def read(self, offset: int, size: int) -> bytes: ...

    def write(self, data: bytes) -> None: ...

    def close(self) -> None: ...


def _value(text: str) -> str | None:
    return None if text == UNKNOWN else unescape(text)


class Root(ABC):
    """Paths are relative, and failures are OSErrors."""

    @abstractmethod
    def open(self, path: str, flags: int = os.O_RDONLY) -> File: ...

    @abstractmethod
    def close(self) -> None: ...

    def read(self, path: str) -> bytes:
        data = b""
        with closing(self.open(path)) as file:
            while chunk := file.read(len(data), CHUNK):
                data += chunk
        return data

    def _lines(self, path: str) -> list[str]:
        lines = decode(self.read(path)).removeprefix("\ufeff").split("\n")
        return [line.removesuffix("\r") for line in lines if line.strip()]

    def keyed(self, path: str) -> Fields:
        pairs = (line.partition(" ") for line in self._lines(path))
        return {key: _value(value) for key, _, value in pairs}

    def table(self, path: str) -> list[Fields]:
        """Raises ValueError if it is no table."""
        header, *rows = (line.split("\t") for line in self._lines(path))
        return [dict(zip(header, map(_value, row), strict=True)) for row in rows]


class _DiskFile:
    """Positioned calls let one thread write to a stream while another waits to read it."""

    def __init__(self, path: str, flags: int) -> None:
        self._fd = os.open(path, flags)

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._fd, size, offset)

    def write(self, data: bytes) -> None:
        os.pwrite(self._fd, data, 0)

    def close(self) -> None:
        os.close(self._fd)


class FolderRoot(Root):
    def __init__(self, folder: str) -> None:
        self.folder = folder
        try:
            version = self.read("version").strip()
        except OSError as error:
            if error.errno in (errno.ENOTCONN, errno.ECONNABORTED):
                raise GpufsError(
                    f"the mount on {folder} is dead: its daemon has stopped",
                    f"Run `gpufs mount {folder}` again, or `gpufs unmount {folder}`.",
                ) from None
            raise GpufsError(
                f"{folder} is not a gpufs tree ({error.strerror})",
                f"Run `gpufs mount {folder}`, or leave out --root and GPUFS_ROOT.",
            ) from None
        if version != _TREE_VERSION:
            raise GpufsError(
                f"{folder} is not a gpufs tree of a version that this tool knows",
                "Check the folder, or upgrade gpufs.",
            )

    def open(self, path: str, flags: int = os.O_RDONLY) -> File:
        path = os.path.join(self.folder, path)
        if flags != os.O_RDONLY and os.statvfs(path).f_blocks:
            raise GpufsError(
                f"{self.folder} is a copy of a tree, so nothing in it is running",
                "Give --root a mount, or leave it out.",
            )
        return _DiskFile(path, flags)

    def close(self) -> None:
        pass


class LocalRoot(Root):
    def __init__(self) -> None:
        from gpufs.tree.tree import Tree  # a tool that has a mount need not pay for this

        self._tree = Tree(daemon=False)

    def open(self, path: str, flags: int = os.O_RDONLY) -> File:
        return self._tree.open(path, flags)

    def close(self) -> None:
        self._tree.close()


def _is_in_use(folder: str) -> bool:
    try:
        os.stat(os.path.join(folder, "version"))
    except OSError as error:
        return error.errno == errno.ENOTCONN
    return True


def open_root(folder: str | None = None) -> Root:
    """The folder, else $GPUFS_ROOT, else /gpuproc, else a tree inside this process."""
    folder = folder or os.environ.get("GPUFS_ROOT")
    if folder or _is_in_use(DEFAULT_FOLDER):
        return FolderRoot(folder or DEFAULT_FOLDER)
    return LocalRoot()
