"""Launches from several kinds of Python frame, and prints the stacks as Python itself saw them."""

import json
import sys
import threading

from rawcl import Device

device = Device()
seen = []


def launch():
    frame, stack = sys._getframe(1), []
    while frame:
        stack.insert(0, [frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno])
        frame = frame.f_back
    seen.append(stack)
    device.launch()


def decorated(function):
    return function


class Model:
    class Layer:
        def __init__(self):
            launch()

    @decorated
    def forward(self):
        def key(item):
            launch()
            return item

        sorted([1], key=key)  # native frames between two Python ones


def générateur_名():
    yield launch()


def recurse(depth):
    return recurse(depth - 1) if depth else launch()


for _ in range(20):  # often enough for the interpreter to specialise
    Model.Layer()
    Model().forward()
    list(générateur_名())
    recurse(60)
thread = threading.Thread(target=Model().forward)
thread.start()
thread.join()
# Each of these is freed before the next is made, usually at the same address.
for number in range(50):
    source = "\n" * number + f"def made_{number:02}(): launch()"
    scope = {"launch": launch}
    exec(compile(source, "<made>", "exec"), scope)
    scope.pop(f"made_{number:02}")()
device.finish()
with open(sys.argv[1], "w") as file:
    json.dump(seen, file)
