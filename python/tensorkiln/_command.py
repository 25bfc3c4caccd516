"""The `kiln` script of an installed package. It runs the native command in this process, where that can reach
PyTorch and the back ends that are written in Python."""

import os
import signal
import sys

from ._support.errors import Error
from ._support.nvrtc import offer_packaged


def main() -> None:
    # Python ignores this signal, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    offer_packaged()
    # Python's handler would not run before the command has ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        from . import _compiler

        sys.exit(_compiler.run_command(list(map(os.fsencode, sys.argv[1:]))))
    except Error as error:
        sys.exit(f"error: {error}")
