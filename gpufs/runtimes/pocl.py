"""PoCL, the OpenCL driver for CPUs."""

import re

from gpufs.runtimes.table import Arg, CommandEnded, CommandMade, CommandStarted, CpuDriver

POCL = CpuDriver(
    name="pocl",
    marker="pocl_update_event_running",
    kernel_prefix="_pocl_kernel_",
    kernel_symbol=re.compile(r"_pocl_kernel_(.+?)(?:_workgroup(?:_fast)?)?", re.DOTALL),
    block_in_path=re.compile(r"/(\d+)-(\d+)-(\d+)[^/]*/[^/]+$"),
    hooks=(
        # PoCL exports nothing that sees a new event, and programs need not ask for it. But the
        # calling thread initialises the event's lock, which is among its first fields.
        CommandMade("pthread_mutex_init", address=Arg(0)),
        # These are where its event timers are read: the first takes the start time, and the
        # second is called just after the end time is taken.
        CommandStarted("pocl_update_event_running", event=Arg(0), words=6),
        CommandEnded("pocl_broadcast", event=Arg(0)),
    ),
)
