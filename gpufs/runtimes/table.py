"""The words in which an API's table is written."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from enum import Enum

from gpufs.records import copy_label


@dataclass(frozen=True)
class Arg:
    """An argument, counted from 0, or with `offset` the value that far from where it points."""

    index: int
    width: int = 8
    offset: int | None = None


def array(index: int) -> tuple[Arg, ...]:
    """The three `size_t` values that an argument points at."""
    return tuple(Arg(index, offset=8 * element) for element in range(3))


@dataclass(frozen=True)
class Flag:
    """True when the argument has any bit of the mask."""

    arg: Arg
    mask: int = 0xFFFFFFFF


class Direction(Enum):
    TO_DEVICE = "HtoD"
    TO_HOST = "DtoH"
    ON_DEVICE = "DtoD"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Call:
    """An exported function. A `size` is the product of its parts, and unknown with none."""

    name: str


@dataclass(frozen=True)
class Open(Call):
    """Nothing can be allocated before one of these."""


@dataclass(frozen=True)
class Launch(Call):
    kernel: Arg
    grid: tuple[Arg, ...] = ()
    block: tuple[Arg, ...] = ()
    dimensions: Arg | None = None
    name_words: int = 0  # how many of a handle's first words may point at the kernel's name


@dataclass(frozen=True)
class Copy(Call):
    direction: Direction
    size: tuple[Arg, ...] = ()
    blocking: Flag | None = None

    @property
    def label(self) -> str:
        return copy_label(self.direction.value)


@dataclass(frozen=True)
class Command(Call):
    """Queues work that is neither a kernel nor a copy."""

    label: str
    size: tuple[Arg, ...] = ()
    blocking: Flag | None = None


@dataclass(frozen=True)
class Wait(Call):
    pass


@dataclass(frozen=True)
class Alloc(Call):
    """Returns a handle, or 0 on failure."""

    kind: str
    size: tuple[Arg, ...] = ()
    copies: Flag | None = None  # it fills the allocation from the host
    addressed: bool = False  # the handle is the memory's address


@dataclass(frozen=True)
class Retain(Call):
    handle: Arg


@dataclass(frozen=True)
class Free(Call):
    """Drops one reference."""

    handle: Arg


@dataclass(frozen=True)
class QueueFrees(Call):
    """Queues a command that frees an array of handles."""

    handles: Arg
    count: Arg
    label: str = "[free]"


@dataclass(frozen=True)
class NameKernel(Call):
    """Returns the handle of the kernel that `text` names."""

    text: Arg


@dataclass(frozen=True)
class CloneKernel(Call):
    kernel: Arg


@dataclass(frozen=True)
class CreateKernels(Call):
    """Fills an array with handles, without saying their names."""

    handles: Arg
    count: Arg


@dataclass(frozen=True)
class CommandMade(Call):
    """Runs inside the call that queues a command, given an address within its event."""

    address: Arg


@dataclass(frozen=True)
class CommandStarted(Call):
    event: Arg
    words: int  # how far into the event the address given to CommandMade may lie


@dataclass(frozen=True)
class CommandEnded(Call):
    event: Arg


@dataclass(frozen=True)
class CpuDriver:
    """A driver whose device is the CPU, so that its kernels can be sampled from outside."""

    name: str
    marker: str  # an export that only this driver has
    kernel_prefix: str  # what the exports of its code objects start with
    kernel_symbol: re.Pattern[str]  # a kernel's own functions, with the name as group 1
    block_in_path: re.Pattern[str]  # the block size that a code object was specialised for
    hooks: tuple[Call, ...]  # where it makes, starts and ends commands


@dataclass(frozen=True)
class Api:
    name: str
    marker: str  # an export of every library that offers the calls
    calls: tuple[Call, ...]
    is_driver: Callable[[Collection[str]], bool]  # by exports; a loader is no driver
    driver_exports: tuple[str, ...]  # those that `is_driver` looks at
    installed_drivers: Callable[[], Iterable[str]]
    cpu_drivers: tuple[CpuDriver, ...] = ()
