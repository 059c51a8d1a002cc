"""A running tree."""

from gpufs.state.machine import Machine
from gpufs.tree.access import Caller
from gpufs.tree.handles import Handle
from gpufs.tree.nodes import root_of


class Tree:
    def __init__(self, *, daemon: bool) -> None:
        self._machine = Machine(daemon=daemon)
        self.root = root_of(self._machine)

    def open(self, path: str, flags: int) -> Handle:
        """Opens a file for the process that the tree runs in."""
        caller, node = Caller.this_process(), self.root
        for name in path.split("/"):
            node = node.child(caller, name)
        return node.open(caller, flags)

    def close(self) -> None:
        self._machine.close()
