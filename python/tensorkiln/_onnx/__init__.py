"""What needs the `onnx` package: the exporter, and the keeping of nodes whose operators are unknown."""

from .._support.errors import DeviceError

try:
    import onnx  # noqa: F401
except ImportError:
    raise DeviceError('this needs the onnx package: pip install "tensorkiln[onnx]"') from None
