/* Launches an empty kernel from many threads, faster than anything can read the events. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <pthread.h>

#define THREADS 16
#define LAUNCHES 25000

static cl_context context;
static cl_device_id device;
static cl_program program;

static void *work(void *unused)
{
	cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
	cl_kernel kernel = clCreateKernel(program, "nothing", NULL);
	size_t items = 1;

	for (int i = 1; i <= LAUNCHES; i++) {
		clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, NULL, 0, NULL, NULL);
		if (i % 100 == 0)
			clFinish(queue);
	}
	return unused;
}

int main(void)
{
	const char *source = "kernel void nothing() {}";
	pthread_t threads[THREADS];
	cl_platform_id platform;

	clGetPlatformIDs(1, &platform, NULL);
	clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, NULL);
	context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
	program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
	clBuildProgram(program, 0, NULL, NULL, NULL, NULL);
	for (int i = 0; i < THREADS; i++)
		pthread_create(&threads[i], NULL, work, NULL);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
