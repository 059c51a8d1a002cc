"""gpufs: mount, unmount and doctor."""

import argparse
import logging
import select
from contextlib import suppress
from typing import NoReturn

from gpufs.client.roots import DEFAULT_FOLDER, FolderRoot
from gpufs.errors import GpufsError
from gpufs.linux import pidfd_open
from gpufs.mount import mountpoint

from .cli import Parser, run, say, write_out
from .doctor import examine

_DAEMON_EXIT_SECONDS = 60


def _mount(arguments: argparse.Namespace) -> int:
    try:
        from gpufs.mount import daemon  # trio and pyfuse3 are slow to import
    except ImportError as error:
        raise GpufsError(
            f"cannot load FUSE ({error})", "Install it: `apt-get install fuse3`."
        ) from None

    folder = mountpoint.resolve(arguments.folder)
    mountpoint.check_fuse()
    if note := mountpoint.prepare(folder):
        say(note)
    if arguments.foreground:
        logging.basicConfig(format="gpufs: %(message)s")
        daemon.serve(folder, lambda: say(f"serving {folder} until Ctrl-C"))
        return 0
    daemon.serve_in_background(folder)
    state = FolderRoot(folder).keyed("daemon")
    if state["capture"] != "on":
        say(
            f"mounted, but only to list programs: {state['capture_problem']}. {state['capture_fix']}"
        )
    return 0


def _unmount(arguments: argparse.Namespace) -> int:
    folder, daemon = mountpoint.resolve(arguments.folder), None
    with suppress(GpufsError, OSError, KeyError, ValueError):
        daemon = pidfd_open(int(FolderRoot(folder).keyed("daemon")["pid"] or ""))
    mountpoint.unmount(folder, lazy=arguments.lazy)
    if daemon is not None and not arguments.lazy:  # when it has gone, so have its probes
        select.select([daemon], [], [], _DAEMON_EXIT_SECONDS)
    return 0


def _doctor(arguments: argparse.Namespace) -> int:
    findings = examine(arguments.root)
    write_out(finding.line() for finding in findings)
    return int(any(finding.verdict == "FAIL" for finding in findings))


def _gpufs() -> int:
    parser = Parser(prog="gpufs", description="/proc for accelerators.")
    parser.add_version()
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    mount = commands.add_parser("mount", help="mount the tree, and return once it is ready")
    mount.add_argument("--foreground", "-f", action="store_true", help="stay until Ctrl-C")
    mount.set_defaults(action=_mount)
    unmount = commands.add_parser("unmount", help="unmount the tree and stop its daemon")
    unmount.add_argument("--lazy", action="store_true", help="detach it even if it is in use")
    unmount.set_defaults(action=_unmount)
    for each in (mount, unmount):
        each.add_argument(
            "folder", nargs="?", metavar="DIR", default=DEFAULT_FOLDER, help="default: %(default)s"
        )
    doctor = commands.add_parser("doctor", help="say what works here, and how to fix the rest")
    doctor.add_root()
    doctor.set_defaults(action=_doctor)

    arguments = parser.parse_args()
    return int(arguments.action(arguments))


def main() -> NoReturn:
    run(_gpufs)
