"""Code objects of a device."""

import os
import re
from collections.abc import Sequence
from functools import cached_property

from gpufs.records import Frame, Frames
from gpufs.symbols import x86
from gpufs.symbols.elf import Elf
from gpufs.symbols.space import Image


def file_name(label: str, identity: str) -> str:
    """A name for `modules/` that needs no quoting and stays the same from run to run."""
    stem = re.sub(r"[^\w.-]", "_", os.path.splitext(label)[0], flags=re.ASCII).lstrip(".-")
    return f"{stem[:100] or 'module'}-{identity[:8]}.so"


def locate(image: Image, address: int, module: "Module | None") -> Frames:
    """The function, instruction and offset at an address of code that the CPU runs.

    The function is left out when it is the kernel itself, which has a frame already.
    """
    if not image.elf:
        return (Frame("function", f"[{image.name or 'anonymous'}]"),)
    offset = address - image.bias
    function = image.function(address) or f"[{image.name}]"
    name = x86.mnemonic(image.elf.read_code(offset, x86.LONGEST_INSTRUCTION))
    file, line = (module and module.elf.source_line(offset)) or ("", 0)
    return (
        *(() if module and function in module.symbols else (Frame("function", function),)),
        Frame("instruction", name or "[undecoded]"),
        Frame("offset", f"{offset:#x}", file, line),
    )


class Module:
    """A shared object that a CPU driver compiled and loaded. It stays readable once unloaded."""

    def __init__(
        self, image: Image, elf: Elf, kernel_symbol: re.Pattern[str], block_in_path: re.Pattern[str]
    ) -> None:
        self.image = image
        self.elf = elf
        self.name = file_name(image.name, elf.build_id or f"{image.mapping.inode:08x}"[-8:])
        block = block_in_path.search(image.mapping.path)
        self.block = tuple(map(int, block.groups())) if block else None
        self.samples = 0
        matches = filter(None, map(kernel_symbol.fullmatch, image.exports))
        self.symbols = {match[0]: match[1] for match in matches}
        self.kernels = frozenset(self.symbols.values())

    def kernel_at(self, address: int) -> str | None:
        """None in a function that several kernels may share."""
        if len(self.kernels) == 1:
            return next(iter(self.kernels))
        return self.symbols.get(self.image.function(address) or "")

    @cached_property
    def source(self) -> str:
        """The file that it was compiled from, if it has line tables."""
        if not self.elf.has_section(".debug_line"):
            return ""
        for symbol in self.symbols:
            start, size = self.image.exports[symbol]
            for address in range(start, start + min(size, 1024), 8):
                if (found := self.elf.source_line(address)) and found[1]:
                    return found[0]
        return ""


def likeliest(variants: Sequence[Module], block: tuple[int, ...] | None) -> list[Module]:
    """Of the code objects that hold kernels of one name, those that may be the one in use."""
    most = max((module.samples for module in variants), default=0)
    sampled = [module for module in variants if module.samples == most]
    return [module for module in sampled if block and module.block == block] or sampled
