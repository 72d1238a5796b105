"""The failures that are reported without a traceback."""

from collections.abc import Collection


class InputError(ValueError):
    """A mistake of the user's. The message names the cause and what to do."""


class UnsavableError(InputError):
    """A model holds an object that only a pickle could store."""


class DivergedError(RuntimeError):
    """Training gave numbers that can't be trusted, so these replicates have no result."""

    def __init__(self, message: str, replicates: Collection[int] = ()) -> None:
        super().__init__(message)
        self.replicates = replicates


class OutOfMemory(MemoryError):
    def __init__(self, on_gpu: bool = False) -> None:
        other = ", or trainer.accelerator=cpu" if on_gpu else ""
        super().__init__(f"There isn't enough memory. Try fewer replicates, rows or columns{other}.")


EXPECTED = (InputError, DivergedError, OSError, MemoryError)


def describe(error: BaseException) -> str:
    """A failure in a line or two."""
    if isinstance(error, MemoryError):
        return str(error if isinstance(error, OutOfMemory) else OutOfMemory())
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}{f': {error.filename}' if error.filename else ''}."
    return str(error) if isinstance(error, EXPECTED) else f"{type(error).__name__}: {error}"
