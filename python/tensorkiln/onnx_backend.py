"""ONNX's backend interface. Unlike the rest of the package, this module needs `onnx`.

>>> from tensorkiln import onnx_backend
>>> outputs = onnx_backend.prepare(onnx.load("model.onnx")).run([x])
"""

from . import _onnx  # noqa: F401 (it says what to install)
from ._driver.onnx_backend import Backend

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
