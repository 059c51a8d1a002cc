// Launches from awkward native frames. With -DLIBRARY it is the library that the program calls.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <alloca.h>
#include <csignal>
#include <thread>

#define KEEP __attribute__((noipa))
#define NO_TAIL_CALL asm volatile("" ::: "memory")

#ifdef LIBRARY
static KEEP void hidden_helper()
{
	clEnqueueNDRangeKernel(nullptr, nullptr, 0, nullptr, nullptr, nullptr, 0, nullptr, nullptr);
	NO_TAIL_CALL;
}

extern "C" __attribute__((visibility("default"))) void library_launch()
{
	hidden_helper();
	NO_TAIL_CALL;
}
#else
extern "C" void library_launch();

namespace engine {
template <typename T> struct Solver {
	KEEP void step(T, int) const { library_launch(); NO_TAIL_CALL; }
};
} // namespace engine

static KEEP void with_alloca(int size)
{
	asm volatile("" ::"r"(alloca(size)) : "memory");
	library_launch();
	NO_TAIL_CALL;
}

static KEEP void with_big_frame()
{
	char untouched[100000];
	asm volatile("" ::"r"(untouched) : "memory");
	library_launch();
	NO_TAIL_CALL;
}

static KEEP void recurse(int depth) { depth ? recurse(depth - 1) : library_launch(); NO_TAIL_CALL; }
static KEEP void too_deep() { recurse(2000); NO_TAIL_CALL; }
static KEEP void on_signal(int) { library_launch(); NO_TAIL_CALL; }
static KEEP void signal_self() { raise(SIGUSR1); NO_TAIL_CALL; }
static KEEP void in_thread() { library_launch(); NO_TAIL_CALL; }

int main()
{
	signal(SIGUSR1, on_signal);
	// With pauses, so that later rounds are unwound in BPF by the rules that the first taught.
	for (int round = 0; round < 10; round++) {
		engine::Solver<float>().step(1, 2);
		with_alloca(1000 * round + 16);
		with_big_frame();
		recurse(200);
		too_deep();
		signal_self();
		std::thread(in_thread).join();
		std::this_thread::sleep_for(std::chrono::milliseconds(50));
	}
}
#endif
