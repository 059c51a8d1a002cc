"""The daemon's life: mounting, going into the background, serving and stopping."""

import gc
import json
import logging
import os
import signal
import syslog
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import NoReturn

import pyfuse3
import trio

from gpufs.errors import GpufsError
from gpufs.mount import mountpoint
from gpufs.mount.filesystem import MAX_REQUESTS, Filesystem
from gpufs.tree.tree import Tree


class _Syslog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        syslog.syslog(syslog.LOG_ERR, ascii(self.format(record)))


def _mount(filesystem: Filesystem, folder: str) -> None:
    # The tree decides on access itself. With auto_unmount, even SIGKILL leaves no dead mount.
    options = {"fsname=gpufs", "subtype=gpufs", "auto_unmount", "noexec"}
    if os.geteuid() == 0:
        options.add("allow_other")
    # libfuse gives its reasons only on standard error, which its helper then keeps open.
    with tempfile.TemporaryFile() as messages, ExitStack() as restore:
        restore.callback(os.close, saved := os.dup(2))
        restore.callback(os.dup2, saved, 2)
        os.dup2(messages.fileno(), 2)
        try:
            pyfuse3.init(filesystem, folder, options)
        except RuntimeError as error:
            messages.seek(0)
            reason = " ".join(os.fsdecode(messages.read()).split()) or str(error)
            raise GpufsError(
                f"cannot mount on {folder} ({reason})",
                "Use sudo; a container also needs CAP_SYS_ADMIN. The tools work with no mount.",
            ) from None


async def _run(filesystem: Filesystem, ready: Callable[[], None]) -> None:
    async def stop_on_signal() -> None:
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
            ready()
            await anext(signals)
            nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(stop_on_signal)
        nursery.start_soon(filesystem.bury_ended)
        await pyfuse3.main(max_tasks=MAX_REQUESTS)
        nursery.cancel_scope.cancel()


def serve(folder: str, ready: Callable[[], None]) -> None:
    """Returns once unmounted or signalled. `ready` must not use the mount."""
    os.chdir("/")
    gc.freeze()  # what was imported need never be walked again
    with closing(Tree(daemon=True)) as tree:
        _mount(filesystem := Filesystem(tree.root), folder)
        try:
            trio.run(_run, filesystem, ready)
        finally:
            pyfuse3.close(unmount=True)


def _serve_detached(folder: str, report: int) -> NoReturn:
    def tell(*words: str) -> None:
        os.write(report, json.dumps(words).encode() + b"\n")

    status = 1
    try:
        os.setsid()
        nothing = os.open(os.devnull, os.O_RDWR)
        for fd in (0, 1, 2):
            os.dup2(nothing, fd)
        # A caller's pipe or lock must not be held for the life of the mount.
        os.closerange(3, report)
        os.closerange(report + 1, os.sysconf("SC_OPEN_MAX"))
        logging.basicConfig(handlers=[_Syslog()], force=True)
        serve(folder, tell)
        status = 0
    except GpufsError as error:
        tell(error.cause, error.fix)
    except Exception:
        logging.exception("the daemon failed")
    finally:
        os._exit(status)


def serve_in_background(folder: str) -> None:
    """Returns once the mount answers."""
    reading, writing = os.pipe()
    if not os.fork():
        _serve_detached(folder, writing)
    os.close(writing)
    with open(reading, "rb") as pipe:
        answer = pipe.readline()
    if answer and (problem := json.loads(answer)):
        raise GpufsError(*problem)
    if not answer or mountpoint.is_dead(folder):
        raise GpufsError(
            "the daemon died as it started", "Run `gpufs mount --foreground` to see why."
        )
