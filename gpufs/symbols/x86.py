"""What gpufs needs to know of x86-64 instructions, by capstone."""

from functools import cache
from typing import Any

LONGEST_INSTRUCTION = 15
_MAX_SKIPPED = 8
# Neither arguments nor saved for the caller, so a probe does not miss their old values.
_SCRATCH = {"rflags", "rax", "eax", "r10", "r10d", "r11", "r11d"}
_SKIPPABLE = {"endbr64", "nop", "mov", "movabs", "lea", "cmp", "test", "xor"}


@cache
def _decoder(detail: bool) -> Any:
    import capstone  # slow to import, and listing processes has no use for it

    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    decoder.detail = detail
    return decoder


def prepare() -> None:
    _decoder(True)


def mnemonic(code: bytes) -> str | None:
    for _, _, name, _ in _decoder(False).disasm_lite(code, 0, 1):
        return str(name)
    return None


def jump_targets(code: bytes, address: int, conditional_only: bool = False) -> set[int]:
    return {
        int(operand, 0)
        for _, _, name, operand in _decoder(False).disasm_lite(code, address)
        if name.startswith("j") and operand[:1].isdigit()
        if not (conditional_only and name == "jmp")
    }


def cheap_probe_offset(function: bytes) -> int:
    """Where in a function a probe costs least and still sees the call as it was made.

    The kernel emulates a probed push or relative jump. It single-steps anything else, which
    costs three times as much.
    """
    for instruction in _decoder(True).disasm(function, 0, _MAX_SKIPPED):
        name, operands, offset = instruction.mnemonic, instruction.op_str, instruction.address
        if (name == "push" and operands[0] == "r") or (name[0] == "j" and operands[0].isdigit()):
            # A loop back into the skipped part would count one call twice.
            looped = offset and any(0 < target <= offset for target in jump_targets(function, 0))
            return 0 if looped else int(offset)
        written = {instruction.reg_name(register) for register in instruction.regs_access()[1]}
        stores = "[" in operands.partition(",")[0] and name not in ("cmp", "test", "nop")
        if name not in _SKIPPABLE or stores or not written <= _SCRATCH:
            break
    return 0
