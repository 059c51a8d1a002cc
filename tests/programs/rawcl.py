"""OpenCL through ctypes, so that any interpreter can run it with nothing installed."""

import ctypes
import os
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p

cl = ctypes.CDLL(os.environ.get("OPENCL_LIBRARY", "libOpenCL.so.1"))
for creator in ["Context", "CommandQueue", "ProgramWithSource", "Kernel", "Buffer", "Image2D"]:
    getattr(cl, "clCreate" + creator).restype = c_void_p
cl.clCloneKernel.restype = cl.clSVMAlloc.restype = c_void_p

BODY = """(global float *a, int n) {
    float x = a[get_global_id(0)];
    for (int i = 0; i < n; i++) x = x * x * 0.5f + 0.25f;
    a[get_global_id(0)] = x;
}
"""
KERNELS = ("alpha", "beta", "gamma")
COPY_HOST_PTR = 32


def check(code):
    assert code == 0, code


def sizes(*values):
    return (c_size_t * len(values))(*values)


class Device:
    def __init__(self, options=b""):
        platform, self.device = c_void_p(), c_void_p()
        check(cl.clGetPlatformIDs(1, byref(platform), None))
        check(cl.clGetDeviceIDs(platform, c_size_t(2), 1, byref(self.device), None))
        self.context = c_void_p(cl.clCreateContext(None, 1, byref(self.device), None, None, None))
        self.queue = self.new_queue()
        source = c_char_p("".join(f"kernel void {name}{BODY}" for name in KERNELS).encode())
        self.program = c_void_p(
            cl.clCreateProgramWithSource(self.context, 1, byref(source), None, None)
        )
        check(cl.clBuildProgram(self.program, 0, None, options, None, None))
        self.data = self.buffer(1 << 16, fill=True)
        self.alpha, self.beta = self.kernel("alpha"), self.kernel("beta")

    def new_queue(self):
        return c_void_p(cl.clCreateCommandQueue(self.context, self.device, c_size_t(0), None))

    def kernel(self, name):
        return c_void_p(cl.clCreateKernel(self.program, name.encode(), None))

    def buffer(self, size, fill=False):
        flags, host = (COPY_HOST_PTR, bytes(size)) if fill else (0, None)
        return c_void_p(
            cl.clCreateBuffer(self.context, c_size_t(flags), c_size_t(size), host, None)
        )

    def launch(self, kernel=None, steps=1, items=64, queue=None, block=64):
        kernel = kernel or self.alpha
        check(cl.clSetKernelArg(kernel, 0, c_size_t(8), byref(self.data)))
        check(cl.clSetKernelArg(kernel, 1, c_size_t(4), byref(c_int(steps))))
        grid, block = sizes(items), sizes(block)
        check(
            cl.clEnqueueNDRangeKernel(
                queue or self.queue, kernel, 1, None, grid, block, 0, None, None
            )
        )

    def transfer(self, function, size):
        host = ctypes.create_string_buffer(size)
        check(function(self.queue, self.data, 1, c_size_t(0), c_size_t(size), host, 0, None, None))

    def write(self, size):
        self.transfer(cl.clEnqueueWriteBuffer, size)

    def read(self, size):
        self.transfer(cl.clEnqueueReadBuffer, size)

    def copy(self, target, size):
        zero = c_size_t(0)
        check(
            cl.clEnqueueCopyBuffer(
                self.queue, self.data, target, zero, zero, c_size_t(size), 0, None, None
            )
        )

    def finish(self, queue=None):
        check(cl.clFinish(queue or self.queue))
