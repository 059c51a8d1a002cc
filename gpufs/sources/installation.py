"""Finds the parts of gpufs that are compiled when it is built."""

from pathlib import Path

import gpufs
from gpufs.errors import GpufsError


def compiled(name: str) -> Path:
    # An editable install keeps them apart from the source, in another folder of the package.
    for folder in gpufs.__path__:
        if (path := Path(folder, "compiled", name)).exists():
            return path
    raise GpufsError(f"{name} was not built", "Run `make setup`, or install gpufs with pip.")
