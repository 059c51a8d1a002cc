"""Answers FUSE's requests from the tree."""

import errno
import gc
import itertools
import logging
import os
import stat
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NoReturn, TypeVar

import pyfuse3
import trio
from pyfuse3 import FileHandleT, FileNameT, FlagT, FUSEError, InodeT, ModeT, RequestContext

from gpufs.tree.access import Caller
from gpufs.tree.handles import Handle
from gpufs.tree.nodes import Node

_log = logging.getLogger(__name__)

# Each blocked read of a stream holds one.
MAX_REQUESTS = 512
# Reading /proc can hang on a stuck process, and a caller cannot be killed until it is answered.
_DEADLINE = 60.0
_SMALLEST_BLOCK = 512
_SWEEP_PERIOD = 2.0

Result = TypeVar("Result")


@dataclass
class _Known:
    """A node that the kernel remembers, and how many times it was told of it."""

    inode: InodeT
    node: Node
    lookups: int = 0


def _caller(request: RequestContext) -> Caller:
    return Caller(request.pid, request.uid, request.gid)


class Filesystem(pyfuse3.Operations):
    supports_dot_lookup = False

    def __init__(self, root: Node) -> None:
        super().__init__()
        self._numbers = itertools.count(pyfuse3.ROOT_INODE + 1)
        self._by_inode = {pyfuse3.ROOT_INODE: _Known(pyfuse3.ROOT_INODE, root)}
        self._by_key: dict[Hashable, _Known] = {root.key: self._by_inode[pyfuse3.ROOT_INODE]}
        self._handles: dict[int, Handle] = {}
        self._listings: dict[int, list[tuple[str, Node]]] = {}
        self._threads = trio.CapacityLimiter(MAX_REQUESTS)
        self._mounted_at = time.time_ns()

    async def _aside(self, function: Callable[[], Result]) -> Result:
        """Runs the tree's code, which may block, on a thread. Only FUSEError may escape a
        handler: any other exception would end the daemon."""
        try:
            with trio.fail_after(_DEADLINE):
                return await trio.to_thread.run_sync(
                    function, limiter=self._threads, abandon_on_cancel=True
                )
        except trio.TooSlowError:
            raise FUSEError(errno.ETIMEDOUT) from None
        except OSError as error:
            raise FUSEError(error.errno or errno.EIO) from None
        except Exception:
            _log.exception("a request failed")
            raise FUSEError(errno.EIO) from None

    def _node(self, inode: InodeT) -> Node:
        if inode not in self._by_inode:
            raise FUSEError(errno.ESTALE)
        return self._by_inode[inode].node

    def _attributes(self, inode: InodeT, node: Node) -> pyfuse3.EntryAttributes:
        found = pyfuse3.EntryAttributes()
        found.st_ino = inode
        found.st_mode = ModeT(node.mode)
        found.st_nlink = 1  # tells `find` not to count a folder's subfolders by it
        found.st_uid, found.st_gid = node.owner()
        found.st_size = node.size
        found.st_blocks = -(-node.size // _SMALLEST_BLOCK)  # with none, `cp` takes it for a hole
        born = node.context.found_at if node.context else self._mounted_at
        found.st_atime_ns = found.st_mtime_ns = found.st_ctime_ns = born
        # What a name means depends on who asks and when, so the kernel may cache nothing.
        found.entry_timeout = found.attr_timeout = 0
        return found

    def _find_or_number(self, node: Node) -> _Known:
        return self._by_key.get(node.key) or _Known(InodeT(next(self._numbers)), node)

    def _remember(self, known: _Known) -> None:
        known.lookups += 1
        self._by_key[known.node.key] = self._by_inode[known.inode] = known

    async def bury_ended(self) -> None:
        """The kernel would remember each ended context until it ran short of memory."""
        while True:
            await trio.sleep(_SWEEP_PERIOD)
            ended = [k for k in self._by_key.values() if k.node.context and k.node.context.ended]
            pids = {known.node.context.pid for known in ended if known.node.context}
            for known in ended:
                known.node = known.node.buried()
            for pid in pids:
                name = FileNameT(b"%d" % pid)
                pyfuse3.invalidate_entry_async(pyfuse3.ROOT_INODE, name, ignore_enoent=True)
            if ended:
                gc.collect()  # a context's nodes refer to each other, and hold descriptors

    async def lookup(
        self, parent_inode: InodeT, name: FileNameT, ctx: RequestContext
    ) -> pyfuse3.EntryAttributes:
        parent, caller = self._node(parent_inode), _caller(ctx)
        node = await self._aside(lambda: parent.child(caller, os.fsdecode(name)))
        self._remember(known := self._find_or_number(node))
        return self._attributes(known.inode, node)

    async def forget(self, inode_list: Sequence[tuple[InodeT, int]]) -> None:
        for inode, count in inode_list:
            if inode != pyfuse3.ROOT_INODE and (known := self._by_inode.get(inode)):
                known.lookups -= count
                if known.lookups <= 0:
                    del self._by_inode[inode], self._by_key[known.node.key]

    async def getattr(self, inode: InodeT, ctx: RequestContext) -> pyfuse3.EntryAttributes:
        return self._attributes(inode, self._node(inode))

    async def access(self, inode: InodeT, mode: ModeT, ctx: RequestContext) -> bool:
        node, caller = self._node(inode), _caller(ctx)
        await self._aside(lambda: node.check(caller, mode))
        return True

    async def opendir(self, inode: InodeT, ctx: RequestContext) -> FileHandleT:
        node, caller = self._node(inode), _caller(ctx)
        children = await self._aside(lambda: node.children(caller))
        # The kernel resolves the dots itself, and only needs to hear that they are folders.
        dots = {".": node, "..": self._node(pyfuse3.ROOT_INODE)}
        self._listings[number := next(self._numbers)] = list((dots | children).items())
        return FileHandleT(number)

    async def readdir(self, fh: FileHandleT, start_id: int, token: pyfuse3.ReaddirToken) -> None:
        for position, (name, node) in enumerate(self._listings[fh][start_id:], start_id + 1):
            known = self._find_or_number(node)
            attributes = self._attributes(known.inode, node)
            if not pyfuse3.readdir_reply(token, FileNameT(name.encode()), attributes, position):
                return
            if name not in (".", ".."):
                self._remember(known)

    async def releasedir(self, fh: FileHandleT) -> None:
        del self._listings[fh]

    async def open(self, inode: InodeT, flags: FlagT, ctx: RequestContext) -> pyfuse3.FileInfo:
        node, caller = self._node(inode), _caller(ctx)
        handle = await self._aside(lambda: node.open(caller, flags))
        self._handles[number := next(self._numbers)] = handle
        # Code goes through the page cache so that it can be mapped. Text has no size to cache by.
        return pyfuse3.FileInfo(FileHandleT(number), direct_io=not node.size, keep_cache=False)

    async def read(self, fh: FileHandleT, off: int, size: int) -> bytes:
        handle = self._handles[fh]
        return await self._aside(lambda: handle.read(off, size))

    async def write(self, fh: FileHandleT, off: int, buf: bytes) -> int:
        handle = self._handles[fh]
        await self._aside(lambda: handle.write(buf))
        return len(buf)

    async def release(self, fh: FileHandleT) -> None:
        await self._aside(self._handles.pop(fh).close)

    async def statfs(self, ctx: RequestContext) -> pyfuse3.StatvfsData:
        found = pyfuse3.StatvfsData()
        found.f_bsize = found.f_frsize = 4096
        found.f_namemax = 255
        return found

    async def setattr(
        self,
        inode: InodeT,
        attr: pyfuse3.EntryAttributes,
        fields: pyfuse3.SetattrFields,
        fh: FileHandleT | None,
        ctx: RequestContext,
    ) -> pyfuse3.EntryAttributes:
        """A shell's `>` truncates, which means nothing here."""
        if not fields.update_size or not self._node(inode).mode & stat.S_IWUSR:
            raise FUSEError(errno.EPERM)
        return await self.getattr(inode, ctx)

    async def _refuse(self, *arguments: object) -> NoReturn:
        raise FUSEError(errno.EPERM)

    create = mkdir = mknod = unlink = rmdir = rename = symlink = link = _refuse  # type: ignore[assignment]
