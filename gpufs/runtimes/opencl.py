"""OpenCL, probed at the ICD loader."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from gpufs.runtimes.pocl import POCL
from gpufs.runtimes.table import (
    Alloc,
    Api,
    Arg,
    CloneKernel,
    Command,
    Copy,
    CreateKernels,
    Direction,
    Flag,
    Free,
    Launch,
    NameKernel,
    Open,
    QueueFrees,
    Retain,
    Wait,
    array,
)

_COPY_HOST_PTR = 1 << 5
# Far enough to reach the name, and short of the next object on the heap.
_NAME_WORDS = 16
_LIBRARY_FOLDERS = ("/usr/local/lib", "/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib")


def _true(index: int) -> Flag:
    return Flag(Arg(index, width=4))


def _fills(index: int) -> Flag:
    return Flag(Arg(index), _COPY_HOST_PTR)


CALLS = (
    Open("clCreateContext"),
    Open("clCreateContextFromType"),
    Launch(
        "clEnqueueNDRangeKernel",
        kernel=Arg(1),
        dimensions=Arg(2, width=4),
        grid=array(4),
        block=array(5),
        name_words=_NAME_WORDS,
    ),
    Launch("clEnqueueTask", kernel=Arg(1), name_words=_NAME_WORDS),
    Copy("clEnqueueWriteBuffer", Direction.TO_DEVICE, (Arg(4),), blocking=_true(2)),
    Copy("clEnqueueReadBuffer", Direction.TO_HOST, (Arg(4),), blocking=_true(2)),
    Copy("clEnqueueCopyBuffer", Direction.ON_DEVICE, (Arg(5),)),
    Copy("clEnqueueWriteBufferRect", Direction.TO_DEVICE, array(5), blocking=_true(2)),
    Copy("clEnqueueReadBufferRect", Direction.TO_HOST, array(5), blocking=_true(2)),
    Copy("clEnqueueCopyBufferRect", Direction.ON_DEVICE, array(5)),
    Copy("clEnqueueSVMMemcpy", Direction.UNKNOWN, (Arg(4),), blocking=_true(1)),
    # Images are measured in pixels, whose size these calls do not give.
    Copy("clEnqueueWriteImage", Direction.TO_DEVICE, blocking=_true(2)),
    Copy("clEnqueueReadImage", Direction.TO_HOST, blocking=_true(2)),
    Copy("clEnqueueCopyImage", Direction.ON_DEVICE),
    Copy("clEnqueueCopyImageToBuffer", Direction.ON_DEVICE),
    Copy("clEnqueueCopyBufferToImage", Direction.ON_DEVICE),
    Command("clEnqueueFillBuffer", "[memset]", (Arg(5),)),
    Command("clEnqueueSVMMemFill", "[memset]", (Arg(4),)),
    Command("clEnqueueFillImage", "[memset]"),
    Command("clEnqueueMapBuffer", "[map]", (Arg(5),), blocking=_true(2)),
    Command("clEnqueueMapImage", "[map]", blocking=_true(2)),
    Command("clEnqueueSVMMap", "[map]", (Arg(4),), blocking=_true(1)),
    Command("clEnqueueUnmapMemObject", "[unmap]"),
    Command("clEnqueueSVMUnmap", "[unmap]"),
    Command("clEnqueueMigrateMemObjects", "[migrate]"),
    Command("clEnqueueSVMMigrateMem", "[migrate]"),
    Command("clEnqueueNativeKernel", "[native kernel]"),
    Command("clEnqueueMarker", "[marker]"),
    Command("clEnqueueMarkerWithWaitList", "[marker]"),
    Command("clEnqueueBarrier", "[barrier]"),
    Command("clEnqueueBarrierWithWaitList", "[barrier]"),
    Wait("clFinish"),
    Wait("clWaitForEvents"),
    Alloc("clCreateBuffer", "buffer", (Arg(2),), copies=_fills(1)),
    Alloc("clCreateBufferWithProperties", "buffer", (Arg(3),), copies=_fills(2)),
    Alloc("clSVMAlloc", "svm", (Arg(2),), addressed=True),
    Alloc("clCreateImage", "image", copies=_fills(1)),
    Alloc("clCreateImage2D", "image", copies=_fills(1)),
    Alloc("clCreateImage3D", "image", copies=_fills(1)),
    Alloc("clCreateImageWithProperties", "image", copies=_fills(2)),
    Retain("clRetainMemObject", Arg(0)),
    Free("clReleaseMemObject", Arg(0)),
    Free("clSVMFree", Arg(1)),
    QueueFrees("clEnqueueSVMFree", handles=Arg(2), count=Arg(1, width=4)),
    NameKernel("clCreateKernel", text=Arg(1)),
    CloneKernel("clCloneKernel", kernel=Arg(0)),
    CreateKernels("clCreateKernelsInProgram", handles=Arg(2), count=Arg(1, width=4)),
)

_MARKER = "clEnqueueNDRangeKernel"
_ICD_ENTRY = "clIcdGetPlatformIDsKHR"
_ICD_LOOKUP = "clGetExtensionFunctionAddress"


def _is_driver(exports: Collection[str]) -> bool:
    """A loader has the lookup function and the API. A driver may have both too."""
    if _ICD_ENTRY in exports or POCL.marker in exports:
        return True
    return _ICD_LOOKUP in exports and _MARKER not in exports


def _installed_drivers() -> Iterator[str]:
    for icd in sorted(Path("/etc/OpenCL/vendors").glob("*.icd")):
        with suppress(OSError):
            name = os.fsdecode(icd.read_bytes().strip())
            paths = (os.path.join(folder, name) for folder in _LIBRARY_FOLDERS)
            if path := next(filter(os.path.isfile, paths), None):
                yield path


OPENCL = Api(
    name="opencl",
    marker=_MARKER,
    calls=CALLS,
    is_driver=_is_driver,
    driver_exports=(_ICD_ENTRY, _ICD_LOOKUP),
    installed_drivers=_installed_drivers,
    cpu_drivers=(POCL,),
)
