"""The table's argument positions against the prototypes in Khronos's header."""

import re
from pathlib import Path

import pytest
from harness import require

from gpufs.runtimes.opencl import CALLS
from gpufs.runtimes.table import Arg, Flag

HEADER = Path("/usr/include/CL/cl.h")
PARAMETER_NAMES = {
    "kernel": r"(source_)?kernel",
    "grid": "global_work_size",
    "block": "local_work_size",
    "dimensions": "work_dim",
    "size": "size|region",
    "blocking": r"blocking_\w+",
    "copies": "flags",
    "handle": "memobj|svm_pointer",
    "text": "kernel_name",
    "handles": r"kernels|svm_pointers\[\]",
    "count": "num_kernels|num_svm_pointers",
}


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.name)
def test_arguments_are_where_the_header_puts_them(call):
    require(HEADER.exists(), "the OpenCL headers")
    parameters = re.search(rf"^{call.name}\((.*?)\) CL_", HEADER.read_text(), re.S | re.M)[1].split(
        ","
    )
    for role, value in vars(call).items():
        for each in value if isinstance(value, tuple) else [value]:
            if isinstance(arg := each.arg if isinstance(each, Flag) else each, Arg):
                parameter = parameters[arg.index].split()
                assert re.fullmatch(PARAMETER_NAMES[role], parameter[-1])
                assert (arg.width == 4) == (parameter[0] in ("cl_uint", "cl_bool"))
                assert arg.offset is None or "*" in parameter
