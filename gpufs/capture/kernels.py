"""The names of one process's kernels."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpufs.symbols.modules import Module

_ids = itertools.count(1)


@dataclass(eq=False)
class Kernel:
    name: str
    source: str = ""
    id: int = field(default_factory=lambda: next(_ids))


class KernelNames:
    """A handle made before the attach gets a name only if it points at exactly one that the
    process's own code objects define. Until then it has a label that says it has none."""

    def __init__(self) -> None:
        self._by_key: dict[int, Kernel] = {}  # by BPF's id
        self._by_name: dict[str, list[Kernel]] = {}
        self._guesses: dict[int, set[str]] = {}
        self._sources: dict[str, str] = {}  # each name that a code object has defined

    def named(self, name: str) -> Kernel:
        if name not in self._by_name:
            self._by_name[name] = [Kernel(name, self._sources.get(name, ""))]
        return self._by_name[name][0]

    def get(self, key: int) -> Kernel:
        if key not in self._by_key:
            self._by_key[key] = Kernel(f"[unnamed kernel {key >> 40:06x}]")
            self._verify(key)
        return self._by_key[key]

    def created(self, key: int, name: str) -> None:
        self._by_key[key] = self.named(name)

    def guessed(self, key: int, text: str) -> None:
        self._guesses.setdefault(key, set()).add(text)

    def _verify(self, key: int) -> bool:
        names = [text for text in self._guesses.get(key, ()) if text in self._sources]
        if len(names) != 1 or key not in self._by_key:
            return False
        kernel = self._by_key[key]
        kernel.name, kernel.source = names[0], self._sources[names[0]]
        self._by_name.setdefault(kernel.name, []).append(kernel)
        del self._guesses[key]
        return True

    def loaded(self, modules: Iterable[Module]) -> list[Kernel]:
        """Takes in new code objects, and returns the kernels that they tell more about."""
        changed = []
        for module in modules:
            for name in module.kernels:
                self._sources[name] = module.source or self._sources.get(name, "")
                for kernel in self._by_name.get(name, ()) if module.source else ():
                    kernel.source = module.source
                    changed.append(kernel)
        return changed + [self._by_key[key] for key in list(self._guesses) if self._verify(key)]
