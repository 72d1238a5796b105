"""Importing torch and Lightning without the garbage collector's pauses."""

import atexit
import gc
import sys
from importlib import import_module


def import_pipeline() -> None:
    """Modules live until the process ends, so no collection before then need search them."""
    if "torch" in sys.modules:
        return
    gc.disable()
    try:
        import_module("pssam_lightning.pipeline")
        gc.freeze()
        atexit.register(gc.unfreeze)  # or triton, which a CUDA build of torch imports, reports leaks
    finally:
        gc.enable()
