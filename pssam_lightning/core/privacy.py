"""What the page, the Word file and a saved model may say. They get shared, so they single nobody out."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Self

import numpy as np

from pssam_lightning.core.types import Floats

RARE = 5  # a label or a value that fewer rows have is never shown
RARE_LEVEL = "other (rare)"  # stands for it


class Private(str):
    """A warning or a note with an id, an outlying value or a rare label, beside a wording that has none.

    Text that is added to it gives a plain string, so make it last.
    """

    shareable: str

    def __new__(cls, text: str, shareable: str = "") -> Self:
        made = super().__new__(cls, text)
        made.shareable = shareable
        return made


def worded(message: Callable[[list[str]], str], items: Sequence[str], rare: Collection[str]) -> Private:
    """A message that lists items. In its shareable wording, one `RARE_LEVEL` stands for the `rare` ones."""
    common = [item for item in items if item not in rare]
    return Private(
        message(list(items)), message(common if len(common) == len(items) else [*common, RARE_LEVEL])
    )


def shareable(messages: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text.shareable if isinstance(text, Private) else text for text in messages))


def withheld(messages: Iterable[str]) -> tuple[str, ...]:
    """In full, those from which `shareable` leaves something out."""
    return tuple(str(text) for text in messages if isinstance(text, Private) and text.shareable != text)


def inner_range(values: Floats) -> tuple[float, float]:
    """The range that `RARE` rows reach at each end."""
    ordered, depth = np.sort(values), min(RARE - 1, (len(values) - 1) // 2)
    return float(ordered[depth]), float(ordered[-1 - depth])
