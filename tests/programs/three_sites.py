"""Three pyopencl call sites of unequal cost, two of which share a kernel and a work size.

The third fills only one core. When its input closes, it prints what OpenCL's own event timers
measured for each site.
"""

import json
import select
import sys

import numpy as np
import pyopencl as cl
from rawcl import BODY

context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
program = cl.Program(context, f"kernel void shared{BODY} kernel void lone{BODY}").build()
shared, lone = cl.Kernel(program, "shared"), cl.Kernel(program, "lone")
data = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.zeros(4096, np.float32))


def heavy():
    return shared(queue, (4096,), (64,), data, np.int32(2400))


def light():
    return shared(queue, (4096,), (64,), data, np.int32(600))


def narrow():
    return lone(queue, (64,), (64,), data, np.int32(40000))


def step(wait_for_each):
    events = {}
    for site in (heavy, light, narrow):
        events[site.__name__] = site()
        if wait_for_each:
            queue.finish()
    queue.finish()
    return {name: event.profile.end - event.profile.start for name, event in events.items()}


step(True)
print("null", flush=True)
steps = []
while not select.select([sys.stdin], [], [], 0)[0]:
    steps.append(step(sys.argv[1] == "waiting"))
print(json.dumps({name: sum(each[name] for each in steps) for name in steps[0]}))
