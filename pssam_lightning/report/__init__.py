"""The report: it draws and words what `analysis` has computed."""

from pssam_lightning.report.figures import charts_of
from pssam_lightning.report.page import render
from pssam_lightning.report.word import write_word

__all__ = ["charts_of", "render", "write_word"]
