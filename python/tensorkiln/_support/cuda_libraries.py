"""cuBLASLt and cuDNN as Python packages, which PyTorch depends on."""

import functools
import os
import sys
from pathlib import Path

_LIBRARIES = ("cu13/lib/libcublasLt.so.*", "cublas/lib/libcublasLt.so.*", "cudnn/lib/libcudnn.so.*")


@functools.cache
def offer_packaged_libraries() -> None:
    """Names them to the runtime, which takes the versions that it was built for."""
    packages = [Path(folder, "nvidia").absolute() for folder in sys.path if folder]
    paths = [
        path for each in filter(os.path.isdir, packages) for name in _LIBRARIES for path in each.glob(name)
    ]
    if paths:
        os.environ["KILN_PACKAGED_LIBRARIES"] = "\n".join(map(str, paths))
