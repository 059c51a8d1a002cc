"""Checks, readies and clears the folder that the tree is mounted on."""

import errno
import os
import re
import shutil
import subprocess

from gpufs.errors import GpufsError
from gpufs.linux import Syscall, syscall

FILESYSTEM_TYPE = "fuse.gpufs"
_DETACH, _NO_FOLLOW = 2, 8


def resolve(folder: str) -> str:
    """The path as the mount table has it, even when the mount on it is dead."""
    return os.path.realpath(folder)


def mounted_type(folder: str) -> str | None:
    found = None
    with open("/proc/self/mounts", "rb") as table:
        for line in table:
            _, place, kind, *_ = line.split()
            place = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), place)
            if os.fsdecode(place) == folder:
                found = kind.decode()
    return found


def is_dead(folder: str) -> bool:
    try:
        os.statvfs(folder)
    except OSError as error:
        return error.errno in (errno.ENOTCONN, errno.ECONNABORTED)
    return False


def check_fuse() -> None:
    try:
        os.close(os.open("/dev/fuse", os.O_RDWR))
    except PermissionError:
        raise GpufsError(
            "this user may not open /dev/fuse", "Use sudo, or run the tools with no mount."
        ) from None
    except OSError as error:
        raise GpufsError(
            f"cannot open /dev/fuse ({error.strerror})",
            "Run `modprobe fuse`, give a container `--device /dev/fuse`, or use the tools with no mount.",
        ) from None
    if not shutil.which("fusermount3"):
        raise GpufsError("fusermount3 is not installed", "Install it: `apt-get install fuse3`.")


def prepare(folder: str) -> str | None:
    """Leaves an empty folder there. Returns a note if a dead mount had to be cleared."""
    note, kind = None, mounted_type(folder)
    if kind == FILESYSTEM_TYPE and is_dead(folder):
        unmount(folder, lazy=True)
        note, kind = f"cleared the dead mount on {folder}", mounted_type(folder)
    if kind == FILESYSTEM_TYPE:
        raise GpufsError(
            f"gpufs is already mounted on {folder}", f"Use it, or run `gpufs unmount {folder}`."
        )
    if kind:
        raise GpufsError(
            f"{folder} is busy: a {'dead ' * is_dead(folder)}{kind} filesystem is mounted there",
            f"Name another folder, or run `umount {folder}`.",
        )
    try:
        os.makedirs(folder, exist_ok=True)
        is_empty = not os.listdir(folder)
    except OSError as error:
        reason = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise GpufsError(
            f"cannot mount on {folder}: {reason}", "Use sudo, or name a folder that you own."
        ) from None
    if not is_empty:
        raise GpufsError(
            f"{folder} is not empty, and a mount would hide it", "Name an empty folder."
        )
    return note


def _unmount(folder: str, lazy: bool) -> str | None:
    """Returns the reason if it fails."""
    try:
        syscall(Syscall.UMOUNT2, os.fsencode(folder), _NO_FOLLOW | _DETACH * lazy)
    except PermissionError as error:
        if not shutil.which("fusermount3"):
            return error.strerror
        done = subprocess.run(["fusermount3", "-uz" if lazy else "-u", folder], capture_output=True)
        return os.fsdecode(done.stderr).strip() if done.returncode else None
    except OSError as error:
        return error.strerror
    return None


def unmount(folder: str, *, lazy: bool) -> None:
    if mounted_type(folder) != FILESYSTEM_TYPE:
        raise GpufsError(
            f"gpufs is not mounted on {folder}", f"`findmnt -t {FILESYSTEM_TYPE}` lists its mounts."
        )
    reason = _unmount(folder, lazy or is_dead(folder))
    if reason and "busy" in reason:
        raise GpufsError(
            f"{folder} is busy: a process has a file or its working folder there",
            "End that process, or add --lazy to detach the mount now.",
        )
    if reason:
        raise GpufsError(f"cannot unmount {folder} ({reason})", "Use sudo.")
