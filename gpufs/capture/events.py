"""Turns one process's BPF records into the events of `samples`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpufs import records
from gpufs.capture.abi import RecordType
from gpufs.capture.calls import NUMBERED
from gpufs.capture.kernels import Kernel, KernelNames
from gpufs.capture.program import Program
from gpufs.capture.stacks import Stack, Stacks
from gpufs.runtimes.table import Command, Copy, Direction, QueueFrees
from gpufs.symbols.modules import Module, locate
from gpufs.symbols.space import Image


class Observation(NamedTuple):
    """An event, with the things that its ids stand for."""

    event: records.Event
    stack: Stack | None
    kernel: Kernel | None = None
    module: Module | None = None


def _known(size: int) -> int | None:
    """A size beyond all memory is a mistake of the caller's, and as good as unknown."""
    return size if size <= records.LARGEST else None


class Events:
    def __init__(
        self,
        program: Program,
        find: Callable[[int], Image | None],
        stacks: Stacks,
        kernels: KernelNames,
    ) -> None:
        self.stacks = stacks
        self._program = program
        self._pid = program.process.pid
        self._find = find
        self._kernels = kernels
        self._device_threads: set[int] = set()
        self._located: dict[tuple[Image, int], tuple[Stack, Kernel | None]] = {}

    def observe(
        self, kind: int, call: int, tid: int, time: int, stack_id: int, values: Sequence[int]
    ) -> Observation:
        stack = self.stacks.get(stack_id)
        common = time, self._pid, tid, stack.id if stack else 0
        match kind:
            case RecordType.LAUNCH:
                kernel = self._kernels.get(values[0])
                grid, block = tuple(values[1:4]), tuple(values[4:7])
                launch = records.Launch(*common, kernel.id, grid, block if block[0] else None)
                return Observation(launch, stack, kernel)
            case RecordType.RUN:
                if tid:
                    self._device_threads.add(tid)
                return self._run(common, call, stack, values)
            case RecordType.WAIT:
                return Observation(records.Wait(*common, values[0]), stack)
            case RecordType.COPY:
                entry = NUMBERED[call]
                direction = entry.direction if isinstance(entry, Copy) else Direction.TO_DEVICE
                return Observation(records.Copy(*common, direction.value, _known(values[0])), stack)
            case RecordType.ALLOC:
                return Observation(records.Alloc(*common, _known(values[0]), values[1]), stack)
            case RecordType.FREE:
                return Observation(records.Free(*common, _known(values[0]), values[1]), stack)
        period, address, running = values[:3]
        return self._device_sample(time, tid, period, address, running) or Observation(
            records.Cpu(*common, period), stack
        )

    def _run(
        self,
        common: tuple[int, int, int, int],
        call: int,
        stack: Stack | None,
        values: Sequence[int],
    ) -> Observation:
        duration, key, work, queued = values[:4]
        entry = NUMBERED.get(call)
        kernel = self._kernels.get(key) if key else None
        run = records.Run(
            *common,
            duration,
            kernel=kernel.id if kernel else 0,
            command=entry.label if isinstance(entry, Copy | Command | QueueFrees) else "",
            work=_known(work) or None,
            queued=queued or None,
        )
        return Observation(run, stack, kernel)

    def _device_sample(
        self, time: int, tid: int, period: int, address: int, running: int
    ) -> Observation | None:
        """A device's thread also works for it outside kernels: in memcpy, libm or the driver."""
        if not (image := self._find(address)):
            return None
        module = self._program.loaded.modules.get(image)
        if module:
            self._device_threads.add(tid)
            module.samples += 1
        elif not running or tid not in self._device_threads:
            return None
        if (image, address) not in self._located:
            name = module.kernel_at(address) if module else None
            self._located[image, address] = (
                self.stacks.intern(locate(image, address, module)),
                self._kernels.named(name) if name else None,
            )
        stack, kernel = self._located[image, address]
        sample = records.Pc(time, self._pid, tid, stack.id, period, kernel.id if kernel else 0)
        if module:
            sample.module, sample.address = module.name, address - image.bias
        return Observation(sample, stack, kernel, module)
