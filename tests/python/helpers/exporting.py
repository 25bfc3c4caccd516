"""Exports a module, checks the model, and runs it in ONNX Runtime."""

import numpy as np
import onnx

import tensorkiln as kiln
from helpers.onnx_models import onnxruntime_session


def exported(module):
    model = kiln.to_onnx(module)
    onnx.checker.check_model(model, full_check=True)
    return model


def run_exported(module, *arrays):
    session = onnxruntime_session(exported(module))
    return session.run(
        None, {port.name: np.asarray(x) for port, x in zip(session.get_inputs(), arrays, strict=True)}
    )
