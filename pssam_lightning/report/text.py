"""Text that any of the report's formats can hold."""

import re


def printable(text: str) -> str:
    """XML, and so SVG and Word, has no place for a control character."""
    return re.sub("[\x00-\x1f\ud800-\udfff\ufffe\uffff]", " ", text)


def with_minus(text: str) -> str:
    """For numbers alone: a typesetter's minus sign."""
    return re.sub(r"(?<!e)-", "\N{MINUS SIGN}", text)
