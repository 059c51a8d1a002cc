"""Launches from threads and from each kind of child, which print how many they made."""

import multiprocessing
import os
import subprocess
import sys
import threading


def work(count, threads=1):
    from rawcl import Device

    device = Device()

    def run(kernel):
        for _ in range(count):
            device.launch(kernel)

    workers = [threading.Thread(target=run, args=(device.kernel("beta"),)) for _ in range(threads)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    device.finish()
    os.write(1, f"made {count * threads}\n".encode())


if __name__ == "__main__" and sys.argv[1:]:
    work(int(sys.argv[1]))
elif __name__ == "__main__":
    for count, method in ((11, "fork"), (130, "spawn"), (1700, "forkserver")):
        child = multiprocessing.get_context(method).Process(target=work, args=(count,))
        child.start()
        child.join()
    subprocess.run([sys.executable, __file__, "7"], check=True)
    work(2500, threads=4)
