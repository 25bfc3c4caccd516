"""What another library would do with CUDA, in a process whose driver is the mock."""

import contextlib
import ctypes
from ctypes import byref, c_void_p


def call(function, *arguments):
    assert getattr(ctypes.CDLL("libcuda.so.1"), function)(*arguments) == 0, function


@contextlib.contextmanager
def context():
    handle = c_void_p()
    call("cuDevicePrimaryCtxRetain", byref(handle), 0)
    call("cuCtxPushCurrent_v2", handle)
    yield
    call("cuCtxPopCurrent_v2", byref(handle))


class Graph:
    """Captures STREAM as `torch.cuda.graph` does, in the strictest mode."""

    STREAM = 99

    def __enter__(self):
        with context():
            call("cuStreamBeginCapture_v2", c_void_p(self.STREAM), 0)
        return self

    def __exit__(self, *_):
        graph, self.executable = c_void_p(), c_void_p()
        with context():
            call("cuStreamEndCapture", c_void_p(self.STREAM), byref(graph))
            call("cuGraphInstantiateWithFlags", byref(self.executable), graph, ctypes.c_uint64(0))
            call("cuGraphDestroy", graph)

    def replay(self, stream):
        with context():
            call("cuGraphLaunch", self.executable, c_void_p(stream))


def address_of(array):
    """Of a DeviceArray, which does not count this as sharing it. A DLTensor starts with its address."""
    pointer = ctypes.pythonapi.PyCapsule_GetPointer
    pointer.argtypes, pointer.restype = (ctypes.py_object, ctypes.c_char_p), ctypes.POINTER(c_void_p)
    capsule = array._tensor.capsule()
    return pointer(capsule, b"dltensor")[0]
