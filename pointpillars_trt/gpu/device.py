"""A GPU, through the primary context that Numba, torch and CuPy all share."""

import os
from functools import cache
from typing import Any

from cuda.bindings import driver

from pointpillars_trt.errors import FORKED, BackendUnavailable, PointPillarsError

FOREIGN_CONTEXT = (
    "a CUDA context that Numba cannot share is in use; "
    "with PyCUDA, import pycuda.autoprimaryctx instead of pycuda.autoinit"
)
_CAPABILITY = (
    driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
    driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
)
_MULTIPROCESSORS = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
_first_process = cache(os.getpid)  # to have opened a GPU


def check(result: tuple[Any, ...]) -> Any:
    """The value of a driver call, which returns its status first."""
    status = result[0]
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise PointPillarsError("the GPU is out of memory")
    if status:
        raise PointPillarsError(f"CUDA failed with {status.name}")
    return result[1] if len(result) == 2 else result[1:]


def capability_of(device: Any) -> tuple[int, ...]:
    return tuple(check(driver.cuDeviceGetAttribute(part, device)) for part in _CAPABILITY)


class Device:
    """`with device:` makes it current for this thread, and then restores the caller's."""

    def __init__(self, ordinal: int = 0) -> None:
        try:
            check(driver.cuInit(0))
        except (RuntimeError, PointPillarsError) as error:
            if "NOT_INITIALIZED" in str(error):  # as cuInit answers only in a child of fork
                raise BackendUnavailable(FORKED) from None
            raise BackendUnavailable(
                f"no NVIDIA GPU with a working driver was found; check nvidia-smi ({error})"
            ) from None
        if _first_process() != os.getpid():
            raise BackendUnavailable(FORKED)
        count = check(driver.cuDeviceGetCount())
        if not 0 <= ordinal < count:
            raise PointPillarsError(f"there is no GPU {ordinal}; this machine has {count}")
        handle = check(driver.cuDeviceGet(ordinal))
        self.ordinal = ordinal
        self.name: str = check(driver.cuDeviceGetName(256, handle)).split(b"\0")[0].decode()
        self.capability = capability_of(handle)
        self.multiprocessors: int = check(driver.cuDeviceGetAttribute(_MULTIPROCESSORS, handle))
        self.context = check(driver.cuDevicePrimaryCtxRetain(handle))
        if current := int(check(driver.cuCtxGetCurrent())):
            primary = check(driver.cuDevicePrimaryCtxRetain(check(driver.cuCtxGetDevice())))
            if current != int(primary):
                raise PointPillarsError(FOREIGN_CONTEXT)

    def free_memory(self) -> int:
        """In bytes."""
        with self:
            return check(driver.cuMemGetInfo())[0]

    def __enter__(self) -> None:
        check(driver.cuCtxPushCurrent(self.context))

    def __exit__(self, *exception: object) -> None:
        driver.cuCtxPopCurrent()
