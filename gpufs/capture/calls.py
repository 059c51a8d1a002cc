"""Translates the runtimes' tables into what the BPF programs read."""

from gpufs.capture import abi
from gpufs.capture.abi import CallKind
from gpufs.runtimes import CALLS, table
from gpufs.runtimes.table import Arg, Direction, Flag

# By the number that BPF knows each by. 0 stands for no call.
NUMBERED: dict[int, table.Call] = dict(enumerate(CALLS, start=1))
NUMBERS = {call: number for number, call in NUMBERED.items()}
DIRECTIONS = tuple(Direction)


def _operand(arg: Arg | None) -> abi.Operand:
    if not arg:
        return abi.Operand()
    return abi.Operand(arg.index + 1, arg.width, arg.offset is not None, arg.offset or 0)


def _entry(
    kind: CallKind,
    handle: Arg | None = None,
    size: tuple[Arg, ...] = (),
    flag: Flag | None = None,
    returns: bool = False,
    reach: int = 0,
) -> abi.Call:
    return abi.Call(
        kind=kind,
        returns=returns or flag is not None,
        reach=reach,
        handle=_operand(handle),
        size=tuple(map(_operand, size)),
        flag=_operand(flag.arg if flag else None),
        flag_mask=flag.mask if flag else 0,
    )


def encode(call: table.Call) -> abi.Call:
    match call:
        case table.Launch():
            entry = _entry(CallKind.LAUNCH, call.kernel, reach=call.name_words)
            entry.count = _operand(call.dimensions)
            entry.grid = tuple(map(_operand, call.grid))
            entry.block = tuple(map(_operand, call.block))
        case table.Copy():
            entry = _entry(CallKind.COPY, size=call.size, flag=call.blocking)
            entry.direction = DIRECTIONS.index(call.direction)
        case table.Command():
            entry = _entry(CallKind.COMMAND, size=call.size, flag=call.blocking)
        case table.Open():
            entry = _entry(CallKind.OPEN)
        case table.Wait():
            entry = _entry(CallKind.WAIT, returns=True)
        case table.Alloc():
            entry = _entry(CallKind.ALLOC, size=call.size, flag=call.copies, returns=True)
        case table.Retain():
            entry = _entry(CallKind.RETAIN, call.handle)
        case table.Free():
            entry = _entry(CallKind.FREE, call.handle)
        case table.QueueFrees():
            entry = _entry(CallKind.QUEUE_FREES, call.handles, (call.count,))
        case table.NameKernel():
            entry = _entry(CallKind.NAME_KERNEL, call.text, returns=True)
        case table.CloneKernel():
            entry = _entry(CallKind.CLONE_KERNEL, call.kernel, returns=True)
        case table.CreateKernels():
            entry = _entry(CallKind.CREATE_KERNELS, call.handles, (call.count,), returns=True)
        case table.CommandMade():
            entry = _entry(CallKind.COMMAND_MADE, call.address)
        case table.CommandStarted():
            entry = _entry(CallKind.COMMAND_STARTED, call.event, reach=call.words)
        case table.CommandEnded():
            entry = _entry(CallKind.COMMAND_ENDED, call.event)
        case _:
            raise TypeError(f"no encoding for {call}")
    return entry


ENCODED = {number: encode(call) for number, call in NUMBERED.items()}
