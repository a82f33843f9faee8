"""A .cliff file and a C library behind one interface. Every tensor is float32, and inputs go by position."""

import ctypes
import os
import re
from pathlib import Path

import numpy as np

from cliffless import InferenceSession, InputError, SessionOptions
from cliffless.runtime.systems import linux


def open_session(file, threads=1):
    return (PythonSession if str(file).endswith(".cliff") else LibrarySession)(Path(file), threads)


class PythonSession:
    def __init__(self, file, threads):
        options = SessionOptions()
        options.intra_op_num_threads = threads
        read, affinity = linux._read, os.sched_getaffinity
        if root := os.environ.get("PRETEND_ROOT"):  # as pretend.c does for a library
            linux._read = lambda path: read(root + path)
            os.sched_getaffinity = lambda _: set(map(int, os.environ["PRETEND_CPUS"]))
        try:
            self._session = InferenceSession(file, options)
        finally:
            linux._read, os.sched_getaffinity = read, affinity

    def run(self, *inputs):
        ports = self._session.get_inputs()
        return self._session.run(None, {port.name: np.asarray(x, np.float32) for port, x in zip(ports, inputs)})


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
        ("rank", ctypes.c_int),
        ("shape", ctypes.c_int64 * 8),
    )


def _tensors(arrays):
    return (Tensor * len(arrays))(*(Tensor(x.ctypes.data, x.nbytes, x.ndim, x.shape) for x in arrays))


class LibrarySession:
    def __init__(self, file, threads):
        self._library = library = ctypes.CDLL(str(file))
        library.model_create.restype = ctypes.c_void_p
        library.model_error.restype = ctypes.c_char_p
        self._output_count = int(re.search(r"MODEL_OUTPUTS (\d+)", file.with_suffix(".h").read_text())[1])
        self._session = ctypes.c_void_p(library.model_create(threads))
        self._check(not self._session)

    def _check(self, failed):
        if failed:
            raise InputError(self._library.model_error(self._session).decode())

    def run(self, *inputs):
        inputs = [np.asarray(x, np.float32) for x in inputs]
        sizes = (Tensor * self._output_count)()
        self._check(self._library.model_output_shapes(self._session, _tensors(inputs), sizes))
        outputs = [np.empty(tensor.shape[: tensor.rank], np.float32) for tensor in sizes]
        self._check(self._library.model_run(self._session, _tensors(inputs), _tensors(outputs)))
        return outputs

    def __del__(self):
        self._library.model_destroy(self._session)
