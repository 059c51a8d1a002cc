"""The two layouts of the tree's text files."""

from collections.abc import Iterable, Mapping, Sequence

from gpufs.text import UNKNOWN, escape

Value = str | int | None


def _spell(value: Value) -> str:
    if value is None or value == "":
        return UNKNOWN
    if isinstance(value, int):
        return str(int(value))
    return "\\x2d" if value == UNKNOWN else escape(value)


def keyed(fields: Mapping[str, Value]) -> bytes:
    return "".join(f"{key} {_spell(value)}\n" for key, value in fields.items()).encode()


def table(columns: str, rows: Iterable[Sequence[Value]]) -> bytes:
    return "".join("\t".join(map(_spell, row)) + "\n" for row in (columns.split(), *rows)).encode()
