"""Importing torch and Lightning without the garbage collector's pauses."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def heavy_imports() -> Iterator[None]:
    """Modules live until the process ends, so no collection before then need search them."""
    if "torch" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
        gc.freeze()
        atexit.register(gc.unfreeze)  # or triton, which a CUDA build of torch imports, reports leaks
    finally:
        gc.enable()
