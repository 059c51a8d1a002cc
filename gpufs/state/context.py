"""One process's use of accelerators."""

import itertools
import time
from typing import NamedTuple

from gpufs.capture.engine import Engine
from gpufs.capture.program import Program
from gpufs.capture.target import Listener, Target
from gpufs.runtimes.table import Alloc
from gpufs.state.tally import KernelFigures, Tally
from gpufs.symbols.cpython.interpreter import UnsupportedPythonError, find_interpreter
from gpufs.symbols.modules import Module, likeliest

# Kernels, or builds of one, that take turns must not change `binary` between a stat and an open.
_LEAD_TO_TAKE_OVER = 1.05
_STEADY_SECONDS = 0.5

_serials = itertools.count(1)


class Allocation(NamedTuple):
    handle: int
    size: int | None
    call: Alloc


class Context:
    """The machine's lock guards the methods that change it."""

    def __init__(self, program: Program, *, is_new: bool) -> None:
        """`is_new` says that it was found as it loaded its API, not some time after."""
        self.program = program
        self.process = program.process
        self.pid = self.process.pid
        self.serial = next(_serials)
        self.found_at = time.time_ns()
        self.tally = Tally()
        self.target: Target | None = None
        self.paused = False
        self.ended = False
        self.held = False  # it waited for its probes
        self._is_new = is_new
        self._engine: Engine | None = None
        self._refusal: str | None = None
        self._loader_links: list[int] | None = None
        self._busiest: tuple[str, Module | None, float] = "", None, 0

    @property
    def listed(self) -> bool:
        """Merely linking an API's loader is no use of an accelerator."""
        return bool(self.program.loaded.drivers or self.tally.counters()["launches"])

    @property
    def problems(self) -> list[str]:
        found = list(self.target.problems.values()) if self.target else []
        return [*found, self._refusal] if self._refusal else found

    @property
    def counted(self) -> bool:
        """Whether its counters mean anything."""
        target = self.target
        return self.tally.has_counted and not (target and "probes" in target.problems)

    @property
    def timed(self) -> bool:
        return self.counted and self.program.loaded.timed

    @property
    def from_start(self) -> bool:
        target = self.target
        return bool(target and target.from_start)

    @property
    def all_allocations_seen(self) -> bool:
        target = self.target
        return bool(
            target and self.from_start and self.counted and not target.counters.lost_allocations
        )

    def memory_bytes(self) -> int | None:
        target = self.target
        if not target or not self.all_allocations_seen or target.counters.unsized_allocations:
            return None
        return int(target.counters.live_bytes)

    def python_version(self) -> str | None:
        try:
            found = find_interpreter(self.process, self.program.loaded.images)
        except UnsupportedPythonError:
            return "unsupported"
        return f"3.{found.minor}" if found else None

    def kernels(self) -> dict[str, KernelFigures]:
        """Those launched, created or loaded, the busiest first."""
        found = {}
        if self._engine:
            with self._engine.locked(flush=True):
                found = self.tally.kernels()
        for name in self.modules_by_kernel():
            found.setdefault(name, KernelFigures())
        return dict(sorted(found.items(), key=lambda k: (-k[1].device_ns, -k[1].launches, k[0])))

    def modules_by_kernel(self) -> dict[str, list[Module]]:
        """A driver may build a kernel once for each block size."""
        found: dict[str, list[Module]] = {}
        for module in self.program.loaded.modules.values():
            for name in module.kernels:
                found.setdefault(name, []).append(module)
        return found

    def busiest_module(self) -> Module | None:
        modules, kernels, now = self.modules_by_kernel(), self.kernels(), time.monotonic()
        work = {
            name: figures.device_ns if self.timed else figures.launches
            for name, figures in kernels.items()
            if name in modules
        }
        if not work:
            return None
        name, (last_name, last_module, asked_at) = next(iter(work)), self._busiest
        if last_name in work and work[name] <= work[last_name] * _LEAD_TO_TAKE_OVER:
            name = last_name
        module = likeliest(modules[name], kernels[name].block)[0]
        if last_module and last_module in modules[name] and now - asked_at < _STEADY_SECONDS:
            module = last_module
        self._busiest = name, module, now
        return module

    def allocations(self) -> list[Allocation]:
        target = self.target
        return [Allocation(*each) for each in target.allocations()] if target else []

    def probe(self, engine: Engine) -> None:
        """Starts probing, or catches up with what the program has loaded since."""
        self._engine = engine
        if not self.target and self.program.loaded.calls and not self.paused:
            try:
                target = engine.watch(self.program)
            except OSError as error:
                self._refusal = f"cannot probe it: {error.strerror}"
                return
            # Asked only now that the probes are in: with no driver it has allocated nothing.
            target.before_driver = not self.program.refresh().drivers
            target.is_new = self._is_new
            self.target, self._refusal = target, None
            self.tally.begin(target)
        if self.target:
            with engine.locked():
                self.target.update()

    def unprobe(self) -> None:
        if self._engine and self.target:
            with self._engine.locked(flush=True):
                self.tally.end()
                self._engine.drop(self.target)
            self.target, self._is_new = None, False

    def listen(self, listener: Listener, hz: int) -> None:
        if self._engine and self.target:
            with self._engine.locked():
                self.target.listen(listener, hz)

    def unlisten(self, listener: Listener) -> None:
        if self._engine and self.target:
            with self._engine.locked(flush=True):
                self.target.unlisten(listener)

    def signal_library_loads(self, engine: Engine, wanted: bool) -> None:
        if wanted and self._loader_links is None:
            try:
                self._loader_links = engine.signal_library_loads(self.program)
            except OSError:
                self._loader_links = []  # discovery still finds its libraries, a moment later
        elif not wanted and self._loader_links is not None:
            engine.bpf.closer.close(self._loader_links)
            self._loader_links = None
