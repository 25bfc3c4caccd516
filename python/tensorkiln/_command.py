"""The `kiln` script of an installed package. It hands the process over to the native command."""

import os
import signal
import sys


def main() -> None:
    # Python ignores this signal, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "kiln"), ["kiln", *sys.argv[1:]])
