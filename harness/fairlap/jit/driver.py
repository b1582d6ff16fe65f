"""Whether the NVIDIA driver can run the libraries that fairlap builds.

Each library links the CUDA 13 runtime statically. So torch may be built for CUDA 12, but the driver
must support 13.
"""

from functools import cache

from fairlap.errors import FairlapError

TOOLKIT_MAJOR = 13
UPGRADE_DRIVER = (
    "Install driver 580 or later, or on a data-centre GPU put NVIDIA's cuda-compat-13-0 package "
    "on LD_LIBRARY_PATH."
)


def why_driver_is_too_old() -> str | None:
    major = _driver_major()
    if major is None or major >= TOOLKIT_MAJOR:
        return None
    return f"the driver is for CUDA {major}, and fairlap needs {TOOLKIT_MAJOR}. {UPGRADE_DRIVER}"


def refuse_old_driver() -> None:
    if reason := why_driver_is_too_old():
        raise FairlapError(reason)


@cache
def _driver_major() -> int | None:
    from cuda.bindings import driver

    try:
        _, version = driver.cuDriverGetVersion()
    except RuntimeError:  # no driver is installed
        return None
    return int(version) // 1000
