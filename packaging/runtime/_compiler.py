"""Takes the place of the compiler's extension module, so that whatever needs it says what is missing."""

from ._support.errors import DeviceError

raise DeviceError(
    "this needs TensorKiln's compiler, and only its runtime is installed\n"
    '  hint: install "tensorkiln" beside "tensorkiln-runtime", or compile on another machine'
)
