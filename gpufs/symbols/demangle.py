"""C++ names, as a profile shows them."""

import ctypes
import re
from collections.abc import Callable
from functools import cache

# The demangler works on the C stack, in proportion to its input.
_LONGEST = 4096
_CLONE = re.compile(r"(\.(cold|part|isra|constprop|lto_priv|llvm|localalias)(\.\d+)*)+$")
_QUALIFIERS = re.compile(r"( const| volatile| &&?)+$")
_OPERATOR = re.compile(r"\boperator(\(\)|\[\]|[-+*/%^&|~!=<>,]+ ?| [^(]+)")


@cache
def _demangler() -> Callable[[bytes], bytes | None]:
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except OSError:
        return lambda _: None
    function.restype = ctypes.c_void_p
    free = ctypes.CDLL(None).free

    def call(name: bytes) -> bytes | None:
        pointer = ctypes.c_void_p(function(name, None, None, None))
        text = ctypes.string_at(pointer) if pointer else None
        free(pointer)
        return text

    return call


def _without_signature(name: str) -> str:
    name = _QUALIFIERS.sub("", name)
    # Operators have brackets and spaces of their own, so they are hidden from the scan.
    masked = _OPERATOR.sub(lambda match: "x" * len(match[0]), name)
    if not masked.endswith(")"):
        return name
    depth, start, end = 0, 0, len(name)
    for at in reversed(range(len(masked))):
        depth += (masked[at] in ")>]}") - (masked[at] in "(<[{")
        if depth == 0 and end == len(name):
            end = at
        elif depth == 0 and masked[at] == " " and not masked.startswith(" const::", at):
            start = at + 1  # what comes before is a template's return type
            break
    return name[start:end] or name


def demangle(symbol: str) -> str:
    """The qualified name, without return type, parameters or the compiler's clone suffixes."""
    symbol = _CLONE.sub("", symbol) or symbol
    if not symbol.startswith("_Z") or not symbol.isascii() or len(symbol) > _LONGEST:
        return symbol
    text = _demangler()(symbol.encode())
    return _without_signature(text.decode(errors="replace")) if text else symbol
