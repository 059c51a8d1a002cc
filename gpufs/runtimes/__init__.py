"""All that is specific to an API: one table each, listed in APIS."""

from gpufs.runtimes.opencl import OPENCL
from gpufs.runtimes.table import Api, Call

APIS: tuple[Api, ...] = (OPENCL,)

CPU_DRIVERS = tuple(driver for api in APIS for driver in api.cpu_drivers)

CALLS: tuple[Call, ...] = (
    *(call for api in APIS for call in api.calls),
    *(hook for driver in CPU_DRIVERS for hook in driver.hooks),
)

# Exports that start with one of these are all that gpufs needs to know of a library.
EXPORT_PREFIXES = (
    *(call.name for call in CALLS),
    *(name for api in APIS for name in (api.marker, *api.driver_exports)),
    *(name for driver in CPU_DRIVERS for name in (driver.marker, driver.kernel_prefix)),
)
