"""The program that bench/overhead.py probes. Each line of input names a loop to time."""

import ctypes
import sys


def descend(depth: int, function: "ctypes._NamedFuncPointer", first: int, count: int) -> float:
    return descend(depth - 1, function, first, count) if depth else float(function(first, count))


def main() -> None:
    library = ctypes.CDLL(sys.argv[1])
    if library.set_up():
        sys.exit("no OpenCL CPU device")
    for line in sys.stdin:
        name, *numbers = line.split()
        depth, first, count = map(int, numbers)
        function = getattr(library, name)
        function.restype = ctypes.c_double
        print(descend(depth, function, first, count), flush=True)


if __name__ == "__main__":
    main()
