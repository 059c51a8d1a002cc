"""gprofile: a text report, and recordings."""

from contextlib import ExitStack, closing
from typing import NoReturn

from gpufs.errors import GpufsError
from gpufs.profile.recording import RecordingWriter
from gpufs.profile.report import report_lines

from . import source
from .cli import Parser, run, say, whole_number, write_out
from .output import Output


class _Recorder:
    """A disk that fills up costs the rest of the recording, but not the report."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._writer = RecordingWriter(output.file)
        self._error: OSError | None = None

    def write(self, data: bytes) -> None:
        try:
            if not self._error:
                self._writer.write(data)
        except OSError as error:
            self._error = error

    def finish(self, *, is_empty: bool) -> GpufsError | None:
        if is_empty and self._output.replaces:
            say(f"no program used an accelerator, so {self._output.path} is left as it was")
            return None
        try:
            if self._error:
                raise self._error
            self._writer.finish()
            self._output.keep()
        except OSError as error:
            if draft := self._output.keep_draft():
                say(f"the start of the recording is kept in {draft}")
            return self._output.failure(error)
        say(f"wrote {self._output.path}")
        return None


def _gprofile() -> int:
    parser = Parser(
        prog="gprofile",
        usage=f"%(prog)s [options] {source.USAGE}",
        description="Profile accelerator programs, and report where their time goes.",
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="also save a recording (.gpuprof)")
    parser.add_argument(
        "--top", metavar="N", type=whole_number(10**9), default=15, help="rows in each table (15)"
    )
    arguments = source.parse(parser)
    if arguments.output is not None and arguments.files:
        parser.error("-o saves a live capture; use `cp` to copy a recording")
    if arguments.output == "-":
        parser.error("the report goes to standard output, so -o needs a file")

    with source.opened(arguments, needs_stdout=False) as chosen, ExitStack() as cleanup:
        recorder = None
        if arguments.output is not None:
            recorder = _Recorder(cleanup.enter_context(closing(Output(arguments.output))))
        profile = chosen.profile(recorder.write if recorder else None)
        failure = recorder.finish(is_empty=not profile.processes) if recorder else None
        write_out(report_lines(profile, arguments.top))
        if failure:
            raise failure
    return chosen.status


def main() -> NoReturn:
    run(_gprofile)
