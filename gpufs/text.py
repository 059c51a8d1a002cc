"""Keeps text from a target or a file harmless, and spells quantities."""

import re

UNKNOWN = "-"

# Controls, line separators, direction overrides, surrogates, and what XML forbids.
_UNSAFE = "\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff"
_UNPRINTABLE = re.compile(f"[{_UNSAFE}]")
_NEEDS_ESCAPE = re.compile(f"[\\\\{_UNSAFE}]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPE = re.compile(rb"\\(x[0-9a-f]{2}|[\\tn])")
_NAMED = {"\\": "\\\\", "\t": "\\t", "\n": "\\n"}
_UNNAMED = {b"\\": b"\\", b"t": b"\t", b"n": b"\n"}


def decode(raw: bytes) -> str:
    """Bytes that are not UTF-8 survive as surrogates, for `escape` to spell."""
    return raw.decode(errors="surrogateescape")


def _spell(match: re.Match[str]) -> str:
    character = match[0]
    errors = "surrogateescape" if "\udc80" <= character <= "\udcff" else "surrogatepass"
    raw = character.encode(errors=errors)
    return _NAMED.get(character) or "".join(f"\\x{byte:02x}" for byte in raw)


def escape(text: str) -> str:
    """The reversible spelling that the tree's files use."""
    return _NEEDS_ESCAPE.sub(_spell, text)


def unescape(text: str) -> str:
    raw = text.encode(errors="surrogateescape")
    return decode(_ESCAPE.sub(lambda m: _UNNAMED.get(m[1]) or bytes([int(m[1][1:], 16)]), raw))


def printable(text: str) -> str:
    """Fit for one line of a terminal or of XML. Unlike `escape`, it can be applied twice."""
    return _UNPRINTABLE.sub(_spell, text)


def well_formed(text: str) -> str:
    """Valid Unicode, as JSON readers require."""
    return _SURROGATE.sub(_spell, text)


def duration(nanoseconds: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6), ("us", 1e3)):
        if nanoseconds >= size:
            return f"{nanoseconds / size:.2f} {unit}"
    return f"{nanoseconds:.0f} ns"


def size(count: float) -> str:
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if count >= 1024**power:
            return f"{count / 1024**power:.1f} {unit}"
    return f"{count:.0f} B"


def counted(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
