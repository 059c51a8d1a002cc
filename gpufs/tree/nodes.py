"""The tree's folders and files, and who may open each."""

import errno
import os
import stat
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from gpufs.state.context import Context
from gpufs.state.machine import Machine
from gpufs.symbols.modules import Module
from gpufs.tree import context_files, machine_files
from gpufs.tree.access import Caller
from gpufs.tree.handles import Code, Control, Handle, Text, refusal
from gpufs.tree.samples import Samples

_PUBLIC_FOLDER, _PRIVATE_FOLDER = stat.S_IFDIR | 0o555, stat.S_IFDIR | 0o500
_PUBLIC, _PRIVATE = stat.S_IFREG | 0o444, stat.S_IFREG | 0o400
_WRITABLE = 0o200
_LONGEST_PID = 8

Listing = dict[str, "Node"]


@dataclass(frozen=True)
class Node:
    """`key` stays the same for as long as the node means the same thing."""

    key: Hashable
    mode: int
    context: Context | None = None
    size: int = 0  # text has none, as in /proc
    opener: Callable[[Caller], Handle] | None = None
    lister: Callable[[Caller], Listing] | None = None
    finder: Callable[[Caller, str], "Node | None"] | None = None  # quicker than listing

    def buried(self) -> "Node":
        """What is left once the context has ended. It keeps nothing of the process alive."""

        def gone(*_: object) -> NoReturn:
            raise refusal(errno.ESRCH)

        return Node(self.key, self.mode, None, self.size, gone, gone, gone)

    def owner(self) -> tuple[int, int]:
        try:
            info = self.context.process.stat(".") if self.context else None
        except OSError:
            info = None
        return (info.st_uid, info.st_gid) if info else (os.geteuid(), os.getegid())

    def check(self, caller: Caller, wanted: int = os.R_OK) -> None:
        """`wanted` is as for access(2). What others may not use needs the right to ptrace."""
        if wanted & ~(self.mode >> 6):
            raise refusal(errno.EACCES)
        if not self.context:
            return
        process = self.context.process
        allowed = caller.may_inspect(process) if wanted & ~self.mode else caller.may_see(process)
        if self.context.ended or not process.is_same_program():
            raise refusal(errno.ESRCH)
        if not allowed:
            raise refusal(errno.EACCES)

    def children(self, caller: Caller) -> Listing:
        if not self.lister:
            raise refusal(errno.ENOTDIR)
        self.check(caller)
        return self.lister(caller)

    def child(self, caller: Caller, name: str) -> "Node":
        try:
            self.check(caller, os.X_OK)
            found = self.finder(caller, name) if self.finder else self.children(caller).get(name)
        except ProcessLookupError:
            found = None
        if not found:
            raise refusal(errno.ENOENT)
        return found

    def open(self, caller: Caller, flags: int) -> Handle:
        if not self.opener:
            raise refusal(errno.EISDIR)
        wanted = {os.O_RDONLY: os.R_OK, os.O_WRONLY: os.W_OK}
        self.check(caller, wanted.get(flags & os.O_ACCMODE, os.R_OK | os.W_OK))
        return self.opener(caller)


def _text(
    key: Hashable, mode: int, context: Context | None, render: Callable[[Caller], bytes]
) -> Node:
    def open_text(caller: Caller) -> Handle:
        return Text(partial(render, caller), partial(node.check, caller))

    node = Node(key, mode, context, opener=open_text)
    return node


def _code(context: Context, name: str, module: Module) -> Node:
    key = context.serial, name, module.name, module.image.mapping
    return Node(key, _PRIVATE, context, module.elf.size, opener=lambda _: Code(module))


def _modules(context: Context, caller: Caller) -> Listing:
    modules = context.program.refresh().modules.values()
    return {module.name: _code(context, "modules", module) for module in modules}


def _context_folder(machine: Machine, context: Context) -> Node:
    def text(render: Callable[[Context], bytes], mode: int) -> Node:
        return _text((context.serial, render), mode, context, lambda _: render(context))

    def open_control(caller: Caller) -> Handle:
        return Control(machine, context, partial(fixed["ctl"].check, caller, os.W_OK))

    def binary(caller: Caller) -> Node | None:
        """Its size would tell something of the code, so others are shown an empty file."""
        if not context.program.loaded.modules:
            return None
        module = context.busiest_module() if caller.may_inspect(context.process) else None
        if module:
            return _code(context, "binary", module)
        return Node((context.serial, "binary"), _PRIVATE, context, opener=lambda _: Handle())

    def listing(caller: Caller) -> Listing:
        return {**fixed, "binary": found} if (found := binary(caller)) else fixed

    fixed = {
        "status": text(context_files.status, _PUBLIC),
        "cmdline": text(context_files.cmdline, _PUBLIC),
        "stats": text(context_files.stats, _PUBLIC),
        "kernels": text(context_files.kernels, _PRIVATE),
        "maps": text(context_files.maps, _PRIVATE),
        "modules": Node(
            (context.serial, "modules"), _PRIVATE_FOLDER, context, lister=partial(_modules, context)
        ),
        "samples": Node(
            (context.serial, "samples"),
            _PRIVATE | _WRITABLE,
            context,
            opener=lambda caller: Samples(machine, caller, context),
        ),
        "ctl": Node(
            (context.serial, "ctl"), stat.S_IFREG | _WRITABLE, context, opener=open_control
        ),
    }
    return Node(
        context.serial,
        _PUBLIC_FOLDER,
        context,
        lister=listing,
        finder=lambda caller, name: binary(caller) if name == "binary" else fixed.get(name),
    )


def root_of(machine: Machine) -> Node:
    def text(render: Callable[[Machine, Caller], bytes]) -> Node:
        return _text(render, _PUBLIC, None, partial(render, machine))

    def devices(caller: Caller) -> Listing:
        files = {"info": text(machine_files.cpu_info), "stats": text(machine_files.cpu_stats)}
        cpu = Node("cpu", _PUBLIC_FOLDER, lister=lambda _: files)
        return {str(context_files.CPU_DEVICE): cpu} if machine.has_cpu_device() else {}

    def listing(caller: Caller) -> Listing:
        visible = machine_files.visible(machine, caller)
        return fixed | {str(each.pid): _context_folder(machine, each) for each in visible}

    def find(caller: Caller, name: str) -> Node | None:
        if not (name.isascii() and name.isdigit()) or name[0] == "0" or len(name) > _LONGEST_PID:
            return fixed.get(name)
        context = machine.context(int(name))
        visible = context and caller.may_see(context.process)
        return _context_folder(machine, context) if context and visible else None

    fixed = {
        "version": text(machine_files.version),
        "daemon": text(machine_files.daemon),
        "contexts": text(machine_files.contexts),
        "samples": Node(
            "samples", stat.S_IFREG | 0o666, opener=lambda caller: Samples(machine, caller, None)
        ),
        "devices": Node("devices", _PUBLIC_FOLDER, lister=devices),
    }
    return Node("root", _PUBLIC_FOLDER, lister=listing, finder=find)
