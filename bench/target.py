"""The program that bench/overhead.py probes. Each line of input names a loop to time."""

import ctypes
import sys
from collections.abc import Callable

Loop = Callable[[int, int], float]


def nested(loop: Loop, depth: int) -> Loop:
    """Each layer has a code object of its own, as in a real program."""
    for _ in range(depth):
        loop = eval("lambda first, count: inner(first, count)", {"inner": loop})
    return loop


def main() -> None:
    library = ctypes.CDLL(sys.argv[1])
    if library.set_up():
        sys.exit("no OpenCL CPU device")
    for line in sys.stdin:
        name, *numbers = line.split()
        depth, first, count = map(int, numbers)
        function = getattr(library, name)
        function.restype = ctypes.c_double
        print(nested(function, depth)(first, count), flush=True)


if __name__ == "__main__":
    main()
