/* The timed loops of bench/overhead.py, as a library for bench/target.py. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <time.h>

static cl_command_queue queue;
static cl_kernel kernel;
static const size_t items = 64;

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

int set_up(void)
{
	const char *source = "kernel void spin(global float *a, int n) { float x = a[get_global_id(0)];"
			     "for (int i = 0; i < n; i++) x = x * x * 0.5f + 0.25f; a[get_global_id(0)] = x; }";
	cl_platform_id platform;
	cl_device_id device;

	if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, NULL))
		return -1;
	cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
	cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
	float zeros[64] = {0};
	cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof(zeros), zeros, NULL);

	clBuildProgram(program, 0, NULL, NULL, NULL, NULL);
	queue = clCreateCommandQueue(context, device, 0, NULL);
	kernel = clCreateKernel(program, "spin", NULL);
	return clSetKernelArg(kernel, 0, sizeof(buffer), &buffer);
}

/* Nanoseconds for each of `count` launches made `depth` frames down. The loader refuses a launch
 * with no queue at once, which leaves the probe's cost alone to be measured. */
__attribute__((noinline)) double refused_launches(int depth, int count)
{
	if (depth) {
		volatile double kept = refused_launches(depth - 1, count);
		return kept;
	}
	double start = now();
	for (int i = 0; i < count; i++)
		clEnqueueNDRangeKernel(NULL, kernel, 1, NULL, &items, NULL, 0, NULL, NULL);
	return (now() - start) / count;
}

/* Nanoseconds for each of `count` real launches, with a wait after every tenth. */
double real_launches(int steps, int count)
{
	clSetKernelArg(kernel, 1, sizeof(steps), &steps);
	double start = now();
	for (int i = 1; i <= count; i++) {
		clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, NULL, 0, NULL, NULL);
		if (i % 10 == 0)
			clFinish(queue);
	}
	return (now() - start) / count;
}
