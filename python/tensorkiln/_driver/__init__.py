"""The public functions that lead from a file to a compiled model.

They import the compiler, `onnx` and `torch` only when they are called.
"""
