"""Shares a GPU's memory with other libraries through DLPack.

NumPy makes and consumes the capsules, and so manages their lifetimes. It knows only the host's memory, so the device
in a capsule is rewritten on the way. The arrays over a GPU's addresses never leave this module, and are never read.
"""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from cliffless.errors import InputError
from cliffless.runtime.cuda.arrays import GpuArray
from cliffless.runtime.cuda.gpu import open_gpu

CPU, CUDA = 1, 2  # kinds of device
_DEFAULT_STREAM = 1  # which a context's own stream follows
_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def device_in(capsule: object) -> Any:
    """The capsule's own kind of device and its number, as two words that can be written."""
    name = _capsule_name(capsule)
    return (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, name) + _DEVICE_OFFSETS[name])


def export(array: GpuArray, max_version: tuple[int, int] | None) -> object:
    interface = {"version": 3, "data": (array.address, False), "shape": array.shape, "typestr": array.dtype.str}
    holder = SimpleNamespace(__array_interface__=interface, array=array)
    keywords: dict[str, Any] = {"max_version": max_version} if max_version else {}  # NumPy 1 does not know it
    capsule = np.asarray(holder).__dlpack__(**keywords)
    device_in(capsule)[:] = CUDA, array.gpu.device_id
    return capsule


def adopt(tensor: Any) -> GpuArray:
    """The tensor's library is told to finish its pending work on it before ours starts."""
    gpu = open_gpu(int(tensor.__dlpack_device__()[1]))
    capsule = tensor.__dlpack__(stream=_DEFAULT_STREAM)
    device = device_in(capsule)
    device[:] = CPU, 0
    try:
        view = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    except (RuntimeError, BufferError) as error:
        raise InputError(f"the tensor cannot be shared: {error}") from None
    finally:
        device[:] = CUDA, gpu.device_id
    array = GpuArray(gpu, view.ctypes.data, view.shape, view.dtype, view.base)
    is_contiguous = view.flags.c_contiguous
    del view  # a debugger or a traceback would print it
    if not is_contiguous:
        raise InputError("a tensor must be contiguous to be shared; make a contiguous copy")
    return array
