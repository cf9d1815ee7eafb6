"""Where the GPU finds a scan. Arrays in device or pinned memory are read where they lie."""

import sys
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver

from pointpillars_trt.errors import PointPillarsError
from pointpillars_trt.gpu.device import FOREIGN_CONTEXT, Device, check
from pointpillars_trt.pipeline.points import check_shape, host_points

_POINTER = driver.CUpointer_attribute
_ADDRESS = _POINTER.CU_POINTER_ATTRIBUTE_DEVICE_POINTER
_OWNER = [_POINTER.CU_POINTER_ATTRIBUTE_CONTEXT, _POINTER.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL]
_DEFAULT_STREAM = 1  # the handle of CUDA's legacy default stream


class Source(NamedTuple):
    """address: 0 if the GPU cannot reach `array`, which must then be copied. Strides are bytes.
    producer: the stream that may still be writing the points, or 0."""

    address: int
    length: int
    row_stride: int
    column_stride: int
    array: Any
    producer: int = 0


def locate(points: Any, columns: int, device: Device, borrow_pinned: bool = True) -> Source:
    if interface := getattr(points, "__cuda_array_interface__", None):
        return _on_device(points, interface, columns, device)
    array = host_points(points, columns)
    address = 0
    if borrow_pinned:
        pageable, pointer = driver.cuPointerGetAttribute(
            _ADDRESS, array.__array_interface__["data"][0]
        )
        address = 0 if pageable else int(pointer)
    return Source(address, len(array), 4 * columns, 4, array)


def _on_device(points: Any, interface: dict[str, Any], columns: int, device: Device) -> Source:
    shape, address = tuple(interface["shape"]), int(interface["data"][0])
    check_shape(shape, columns)
    if (dtype := np.dtype(interface["typestr"])) != np.float32:
        raise PointPillarsError(f"a scan on the GPU must be float32, not {dtype}; convert it there")
    if not shape[0]:
        return locate(np.empty((0, columns), np.float32), columns, device)
    context, ordinal = check(driver.cuPointerGetAttributes(2, _OWNER, address))
    if ordinal != device.ordinal:
        raise PointPillarsError(
            f"the scan is on GPU {ordinal} and the detector on {device.ordinal}"
        )
    if int(context) not in (0, int(device.context)):  # memory from a pool has no context
        raise PointPillarsError(FOREIGN_CONTEXT)
    row_stride, column_stride = interface.get("strides") or (4 * shape[1], 4)
    producer = interface.get("stream")
    if (torch := sys.modules.get("torch")) and isinstance(points, torch.Tensor):
        producer = torch.cuda.current_stream(ordinal).cuda_stream  # its interface names none
    return Source(
        address, shape[0], row_stride, column_stride, points, int(producer or _DEFAULT_STREAM)
    )
