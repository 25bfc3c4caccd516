"""What goes wrong in PyTorch, in our terms."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from .._support.errors import Error, ModelError

TRAINING_HINT = (
    "  hint: TensorKiln compiles for inference; call model.eval() before importing, exporting or tracing"
)


@contextmanager
def pytorch_errors(action: str) -> Iterator[None]:
    """Makes a ModelError of whatever PyTorch raises."""
    try:
        with warnings.catch_warnings():
            # These are about PyTorch's use of its own internals, which our users cannot change.
            warnings.simplefilter("ignore", FutureWarning)
            warnings.simplefilter("ignore", DeprecationWarning)
            yield
    except Error:
        raise
    except Exception as error:
        raise ModelError(f"PyTorch cannot {action}: {type(error).__name__}: {error}") from error
