"""Runs a live capture until its time is up, its programs end or a signal ends it."""

import argparse
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from gpufs import text
from gpufs.client.command import Command
from gpufs.client.roots import open_root
from gpufs.client.stream import Stream
from gpufs.client.tracer import Tracer
from gpufs.profile.builder import Builder
from gpufs.profile.model import WEIGHTS, Profile

from .cli import say
from .progress import progress

Sink = Callable[[bytes], None]

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _is_in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


@contextmanager
def caught_signals(command: Command | None) -> Iterator[list[int]]:
    """Collects the signals that ask for an end, and passes on those that the command missed."""
    caught = []

    def handle(number: int, _: object) -> None:
        caught.append(number)
        if command and not (number == signal.SIGINT and _is_in_foreground()):
            command.send_signal(number)

    with ExitStack() as restore:
        for number in _ENDING_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                restore.callback(signal.signal, number, signal.signal(number, handle))
        yield caught


def _trace(command: Command, stream: Stream, notes: list[str], cleanup: ExitStack) -> None:
    refused = "a process of the command became another user's, and was not followed"

    def hold(tid: int) -> None:
        if not stream.follow(tid) and refused not in notes:
            notes.append(refused)

    try:
        cleanup.callback(Tracer(command.pid, hold).release)
    except OSError as error:
        notes.append(f"cannot use ptrace ({error.strerror}), so first calls may be missing")


def capture(
    arguments: argparse.Namespace, command: Command | None, caught: list[int], sink: Sink | None
) -> Profile:
    builder, notes = Builder("the stream"), list[str]()
    with ExitStack() as cleanup:
        root = cleanup.enter_context(closing(open_root(arguments.root)))
        stream = Stream(
            root,
            pids=arguments.pids,
            tree=command.pid if command else None,
            hz=arguments.frequency,
            seconds=arguments.duration,
            code=sink is not None,
        )
        cleanup.callback(stream.close)
        if command:
            if arguments.hold:
                _trace(command, stream, notes, cleanup)
            command.start()
        elif not arguments.duration and not sys.stderr.isatty():
            say("sampling until Ctrl-C")
        update = cleanup.enter_context(progress(arguments.duration, beside_command=bool(command)))
        try:
            while data := stream.read():
                if sink:
                    sink(data)
                builder.feed(data)
                launches = WEIGHTS["launches"].spell(builder.launches)
                update(f"{launches}, {text.counted(builder.device_samples, 'sample')}")
                if caught or (command and command.has_exited()):
                    stream.stop()
        except OSError as error:
            if not builder.has_begun:
                raise
            notes.append(
                f"the daemon stopped answering ({error.strerror}), and what was sampled is kept."
                " Run `gpufs mount` again."
            )
    notes += [
        f"PID {pid} exited during the profile, or ran another program, and what was sampled is kept."
        " Use `-- COMMAND` to see a whole run."
        for pid in builder.exited
        if pid in arguments.pids
    ]
    profile = builder.finish()
    profile.notes += notes
    return profile
