"""The list of contexts, with numbers as numbers."""

from gpufs.client.roots import Root
from gpufs.errors import GpufsError

_NUMBERS = {"pid", "device", "memory_bytes", "util_percent", "launches"}

Row = dict[str, str | int | None]


def list_contexts(root: Root) -> list[Row]:
    try:
        return [
            {key: int(value) if value and key in _NUMBERS else value for key, value in row.items()}
            for row in root.table("contexts")
        ]
    except ValueError:
        raise GpufsError(
            "the tree's `contexts` file is damaged", "Give --root a mount or an unedited copy."
        ) from None
