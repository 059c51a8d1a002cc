/* Launches the instant that it can: after loading the loader, and after a fork. The loader
 * refuses these launches, which count all the same. */
#include <dlfcn.h>
#include <stddef.h>
#include <sys/wait.h>
#include <unistd.h>

typedef int launch_function(void *, void *, unsigned, void *, void *, void *, unsigned, void *, void *);

int main(int argc, char **argv)
{
	launch_function *launch = dlsym(dlopen(argv[1], RTLD_NOW), "clEnqueueNDRangeKernel");
	int status = 0;

	launch(NULL, NULL, 0, NULL, NULL, NULL, 0, NULL, NULL);
	for (int i = 0; i < 5; i++) {
		if (!fork()) {
			launch(NULL, NULL, 0, NULL, NULL, NULL, 0, NULL, NULL);
			_exit(0);
		}
		/* A parent that watches for stops, as sudo and shells do, must see none. */
		if (waitpid(-1, &status, WUNTRACED) < 0 || !WIFEXITED(status))
			return 1;
	}
	return 0;
}
