"""Teaches BPF the unwinding rules that a process's stacks turn out to need."""

from gpufs.capture import abi
from gpufs.capture.abi import RuleKind
from gpufs.capture.bpf import Table
from gpufs.symbols import unwind
from gpufs.symbols.elf import FrameRule
from gpufs.symbols.space import Image

# The kernel runs displaced instructions here, with no frame of their own.
_PROBE_AREA = "[uprobes]"


def rule_in(image: Image | None, address: int) -> FrameRule | None:
    if not image or image.mapping.path == _PROBE_AREA:
        return None
    return (image.elf and image.elf.frame_rule(address - image.bias)) or unwind.FRAME_POINTER


def _encode(rule: FrameRule | None) -> abi.Rule | None:
    if not rule:
        return abi.Rule(kind=RuleKind.DEAD_END)
    if unwind.is_root(rule):
        return abi.Rule(kind=RuleKind.ROOT)
    if plain := unwind.plain(rule):
        kind = RuleKind.SP if plain.base == unwind.SP else RuleKind.BP
        return abi.Rule(plain.cfa_offset, plain.bp_offset, kind)
    return None  # such a frame, a signal's for one, is unwound here each time


class Rules:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._taught: dict[Image | None, set[int]] = {}

    def teach(self, image: Image | None, address: int, rule: FrameRule | None) -> None:
        if encoded := _encode(rule):
            self._table.put(address, bytes(encoded))
            self._taught.setdefault(image, set()).add(address)

    def keep_only(self, images: tuple[Image, ...]) -> bool:
        """Drops the rules of code that is gone, and of addresses that held none. True if any."""
        stale = self._taught.keys() - set(images)
        for image in stale:
            for address in self._taught.pop(image):
                self._table.remove(address)
        return bool(stale)
