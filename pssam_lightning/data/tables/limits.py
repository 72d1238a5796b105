"""The smallest and the largest tables that are analysed. docs/tables.md lists them."""

from pssam_lightning.errors import InputError

MIN_ROWS = 60
MIN_ARM = 10
MIN_CLUSTERS, MIN_ARM_CLUSTERS = 10, 4
MIN_EVENTS = 10  # of a binary outcome, and as many rows without the event
FEW_EVENTS = 10  # in one arm; fewer get a warning
MIN_AT_RISK = 10  # in each arm at the horizon of a time to event

FEW_LEVELS = 15  # numbers and text may mix in a category this small, as in 0, 1, 2, 3+

MAX_ROWS = 5_000_000
MAX_COLUMNS = 50_000
MAX_CELLS = 100_000_000  # rows times the columns read
MAX_TEXT = 4_000_000_000  # characters of a text file, or bytes of an unpacked workbook
MAX_ARMS = 12
MAX_LEVELS = 1_000
MAX_FEATURES = 20_000
MAX_ENCODED_CELLS = 200_000_000  # 800 MB of float32


def at_most(count: int, limit: int, what: str, advice: str) -> None:
    if count > limit:
        raise InputError(f"The table is past the limit of {limit:,} {what}. {advice}")


def check_shape(rows: int, columns: int) -> None:
    at_most(rows, MAX_ROWS, "rows", "Analyse a random sample of them.")
    at_most(columns, MAX_COLUMNS, "columns", "Save only the columns that you need.")
    at_most(rows * columns, MAX_CELLS, "cells (rows times columns)", "Use fewer rows or columns.")


def check_text(size: int) -> None:
    at_most(size, MAX_TEXT, "characters of text", "Save the columns that you need as Parquet.")


def check_encoded(rows: int, features: int) -> None:
    advice = (
        f"It has {rows:,} rows and {features:,} encoded columns. Use fewer, or group a category's levels."
    )
    at_most(features, MAX_FEATURES, "encoded columns", advice)
    at_most(rows * features, MAX_ENCODED_CELLS, "encoded cells", advice)
