"""What a process has loaded: APIs, drivers and device code. It needs no BPF."""

import os
import threading
from dataclasses import dataclass, field

from gpufs import runtimes
from gpufs.runtimes.table import Api, Call, CpuDriver
from gpufs.sources.process import Process
from gpufs.symbols import elf
from gpufs.symbols.cpython import interpreter
from gpufs.symbols.modules import Module
from gpufs.symbols.space import AddressSpace, Files, Image

LOADER_HOOK, LOADER_STATE = "_dl_debug_state", "_r_debug"


def open_files() -> Files:
    elf.library()
    return Files((*runtimes.EXPORT_PREFIXES, *interpreter.EXPORTS, LOADER_HOOK, LOADER_STATE))


def is_accelerator_library(image: Image) -> bool:
    return any(api.marker in image.exports or api.is_driver(image.exports) for api in runtimes.APIS)


def installed_cpu_drivers(files: Files) -> list[str]:
    found = []
    for api in runtimes.APIS:
        for path in api.installed_drivers():
            try:
                exports = files.summarise(os.open(path, os.O_RDONLY)).exports
            except OSError:
                continue
            found += [driver.name for driver in api.cpu_drivers if driver.marker in exports]
    return found


@dataclass(frozen=True, eq=False)
class Loaded:
    images: tuple[Image, ...] = ()
    apis: tuple[str, ...] = ()
    drivers: tuple[Image, ...] = ()
    cpu_drivers: tuple[CpuDriver, ...] = ()
    timed: bool = False  # a driver shows when its commands start and end
    calls: dict[Image, list[Call]] = field(default_factory=dict)  # what to probe where
    modules: dict[Image, Module] = field(default_factory=dict)


def _api_libraries(api: Api, images: tuple[Image, ...]) -> list[Image]:
    """A loader passes each call on to a driver, where it must not be counted again."""
    offering = [image for image in images if api.marker in image.exports]
    return [image for image in offering if not api.is_driver(image.exports)] or offering


def _recognise(images: tuple[Image, ...], known: dict[Image, Module]) -> Loaded:
    exporting = tuple(image for image in images if image.exports)
    apis, drivers, cpu_drivers, timed = [], [], [], False
    calls: dict[Image, list[Call]] = {}
    modules = {}

    def probe(wanted: tuple[Call, ...], among: list[Image] | tuple[Image, ...]) -> None:
        for image in among:
            if found := [call for call in wanted if call.name in image.exports]:
                calls.setdefault(image, []).extend(found)

    for api in runtimes.APIS:
        libraries = _api_libraries(api, exporting)
        own_drivers = [image for image in exporting if api.is_driver(image.exports)]
        if libraries or own_drivers:
            apis.append(api.name)
        drivers += own_drivers
        probe(api.calls, libraries)
        for driver in api.cpu_drivers:
            if not any(driver.marker in image.exports for image in own_drivers):
                continue
            cpu_drivers.append(driver)
            if all(any(hook.name in image.exports for image in exporting) for hook in driver.hooks):
                probe(driver.hooks, exporting)
                timed = True
            for image in exporting:
                if image in known:
                    modules[image] = known[image]
                elif any(map(driver.kernel_symbol.fullmatch, image.exports)) and image.elf:
                    modules[image] = Module(
                        image, image.elf, driver.kernel_symbol, driver.block_in_path
                    )
    return Loaded(images, tuple(apis), tuple(drivers), tuple(cpu_drivers), timed, calls, modules)


class Program:
    """A process between one exec and the next."""

    def __init__(self, process: Process, files: Files) -> None:
        process.hold()
        self.process = process
        self.space = AddressSpace(process, files)
        self.loaded = Loaded()
        self._lock = threading.Lock()

    def refresh(self) -> Loaded:
        with self._lock:
            self.space.refresh()
            if self.space.images is not self.loaded.images:
                self.loaded = _recognise(self.space.images, self.loaded.modules)
            return self.loaded
