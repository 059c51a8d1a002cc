"""A pyopencl program to profile. Three call sites of unequal cost share two kernels.

Usage: python examples/blur_and_orbit.py [SECONDS]
"""

import sys
import time

import numpy as np
import pyopencl as cl

SIDE = 256
SOURCE = """
__attribute__((noinline)) float2 advance(float2 z, float2 c)
{
    return (float2)(z.x * z.x - z.y * z.y, 2 * z.x * z.y) + c;
}

kernel void orbit(global float *image, int steps)
{
    int x = get_global_id(0), y = get_global_id(1), side = get_global_size(0);
    float2 c = (float2)(x, y) / side * 0.4f - 0.3f, z = 0;
    for (int i = 0; i < steps; i++)
        z = advance(z, c);
    image[y * side + x] = length(z);
}

kernel void blur(global const float *image, global float *blurred, int radius)
{
    int x = get_global_id(0), y = get_global_id(1), side = get_global_size(0);
    float sum = 0;
    for (int dy = -radius; dy <= radius; dy++)
        for (int dx = -radius; dx <= radius; dx++)
            sum += image[clamp(y + dy, 0, side - 1) * side + clamp(x + dx, 0, side - 1)];
    blurred[y * side + x] = sum / ((2 * radius + 1) * (2 * radius + 1));
}
"""


class Renderer:
    def __init__(self) -> None:
        context = cl.create_some_context(interactive=False)
        program = cl.Program(context, SOURCE).build()
        self.queue = cl.CommandQueue(context)
        self.orbit_kernel, self.blur_kernel = (
            cl.Kernel(program, "orbit"),
            cl.Kernel(program, "blur"),
        )
        self.pixels = np.empty((SIDE, SIDE), np.float32)
        self.image, self.blurred = (
            cl.Buffer(context, cl.mem_flags.READ_WRITE, self.pixels.nbytes) for _ in range(2)
        )

    def preview(self) -> None:
        self.orbit_kernel(self.queue, (SIDE, SIDE), None, self.image, np.int32(40))

    def refine(self) -> None:
        self.orbit_kernel(self.queue, (SIDE, SIDE), None, self.image, np.int32(160))

    def soften(self) -> None:
        self.blur_kernel(self.queue, (SIDE, SIDE), None, self.image, self.blurred, np.int32(10))

    def frame(self) -> None:
        self.preview()
        self.refine()
        self.soften()
        cl.enqueue_copy(self.queue, self.pixels, self.blurred)


def main() -> None:
    renderer = Renderer()
    renderer.frame()
    print("rendering", flush=True)
    end = time.monotonic() + (float(sys.argv[1]) if len(sys.argv) > 1 else 600)
    while time.monotonic() < end:
        renderer.frame()


if __name__ == "__main__":
    main()
