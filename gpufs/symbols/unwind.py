"""Unwinds a copied x86-64 stack by DWARF's call frame information."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gpufs.symbols.elf import REGISTERS, Expression, FrameRule

BP, SP, IP = 6, 7, 16
_CALLEE_SAVED = (3, BP, 12, 13, 14, 15)
_WORD = (1 << 64) - 1

_DEREF, _PLUS_UCONST, _BREGX, _CFA, _STACK_VALUE = 0x06, 0x23, 0x92, 0x9C, 0x9F
_REGX = 0x90
_CONSTANTS, _LITERALS = range(0x08, 0x12), range(0x30, 0x50)
_IN_REGISTER, _FROM_REGISTER = range(0x50, 0x70), range(0x70, 0x90)
_BINARY: dict[int, Callable[[int, int], int]] = {
    0x1A: operator.and_,
    0x1C: operator.sub,
    0x1E: operator.mul,
    0x22: operator.add,
    0x24: lambda value, shift: value << min(shift, 64),
    0x2A: operator.ge,
}

Registers = list[int | None]
ReadWord = Callable[[int], int | None]


def _saved_at(offset: int) -> Expression:
    return ((_CFA, 0, 0), (_PLUS_UCONST, offset, 0))


# The guess for code that has no tables, such as a JIT's.
FRAME_POINTER = FrameRule(
    cfa=((_BREGX, BP, 16),),
    registers=tuple({BP: _saved_at(-16), IP: _saved_at(-8)}.get(n) for n in range(REGISTERS)),
)


class PlainRule(NamedTuple):
    """The usual form of rule, and the only one that BPF applies."""

    base: int
    cfa_offset: int
    bp_offset: int  # 0 when the frame leaves RBP alone


class Step(NamedTuple):
    address: int  # within the instruction that was running
    cfa: int  # 0 when unknown
    rule: FrameRule | None


def is_root(rule: FrameRule | None) -> bool:
    """A thread's first function says that it has no return address."""
    return rule is not None and rule.registers[IP] is None


def _offset_from_cfa(expression: Expression | None) -> int | None:
    if expression and len(expression) == 2 and expression == _saved_at(expression[1][1]):
        return expression[1][1]
    return None


def plain(rule: FrameRule) -> PlainRule | None:
    if rule.signal or not rule.cfa or len(rule.cfa) != 1:
        return None
    atom, base, cfa_offset = rule.cfa[0]
    bp_offset = _offset_from_cfa(rule.registers[BP]) if rule.registers[BP] else 0
    if atom != _BREGX or base not in (SP, BP) or _offset_from_cfa(rule.registers[IP]) != -8:
        return None
    if bp_offset is None or abs(bp_offset) >= 1 << 15 or abs(cfa_offset) >= 1 << 31:
        return None
    return PlainRule(base, cfa_offset, bp_offset)


def _evaluate(expression: Expression, registers: Registers, cfa: int, read: ReadWord) -> int | None:
    stack: list[int] = []
    try:
        for atom, first, second in expression:
            value: int | None
            if atom == _CFA:
                value = cfa
            elif atom == _PLUS_UCONST:
                value = stack.pop() + first
            elif atom == _BREGX or atom in _FROM_REGISTER:
                number, offset = (first, second) if atom == _BREGX else (atom - 0x70, first)
                base = registers[number]
                value = None if base is None else base + offset
            elif atom == _DEREF:
                value = read(stack.pop())
            elif atom in _LITERALS or atom in _CONSTANTS:
                value = atom - 0x30 if atom in _LITERALS else first
            elif atom in _BINARY:
                right = stack.pop()
                value = _BINARY[atom](stack.pop(), right)
            else:
                value = None
            if value is None:
                return None
            stack.append(value & _WORD)
        return stack.pop()
    except IndexError:
        return None


def _recover(
    number: int, rule: FrameRule, registers: Registers, cfa: int, read: ReadWord
) -> int | None:
    expression = rule.registers[number]
    if not expression:  # libdw calls a register lost when the tables do not mention it
        return registers[number] if number in _CALLEE_SAVED else None
    atom, first, _ = expression[-1]
    if atom == _REGX or atom in _IN_REGISTER:
        holder = first if atom == _REGX else atom - 0x50
        return registers[holder] if 0 <= holder < REGISTERS else None
    if atom == _STACK_VALUE:
        return _evaluate(expression[:-1], registers, cfa, read)
    place = _evaluate(expression, registers, cfa, read)
    return None if place is None else read(place)


def unwind(
    start: Sequence[int],
    interrupted: bool,
    read: ReadWord,
    rule_at: Callable[[int], FrameRule | None],
) -> Iterator[Step]:
    """Leaf first. The stack is whole if the last rule `is_root`. Callers bound the depth."""
    registers: Registers = list(start)
    while ip := registers[IP]:
        address = ip if interrupted else ip - 1
        rule = rule_at(address)
        cfa = _evaluate(rule.cfa, registers, 0, read) if rule and rule.cfa else None
        yield Step(address, cfa or 0, rule)
        # A signal handler may run on a stack of its own, anywhere.
        if not rule or not cfa or (cfa <= (registers[SP] or 0) and not rule.signal):
            return
        caller: Registers = [None] * REGISTERS
        for number in range(REGISTERS) if rule.signal else (*_CALLEE_SAVED, IP):
            caller[number] = _recover(number, rule, registers, cfa, read)
        caller[SP] = cfa
        registers, interrupted = caller, rule.signal
