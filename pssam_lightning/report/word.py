"""A Word file with the parts of a manuscript: methods, results, tables and the main figures."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import docx
from docx.document import Document
from docx.enum.section import WD_ORIENT
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Mm, Pt, RGBColor

from pssam_lightning.analysis.findings import Findings
from pssam_lightning.files import whole_file
from pssam_lightning.report import tables
from pssam_lightning.report.figures.drawing import Chart
from pssam_lightning.report.text import printable

A4, MARGIN = (210, 297), 20  # millimetres
TALLEST_FIGURE = 225  # leaves room for its caption
DIGIT, LETTER, PADDING, NAMES = 1.6, 2.3, 4.5, 38  # of a table, in millimetres
NOTE, CELL, NUMBER = "Note", "Table text", "Table number"


def write_word(findings: Findings, charts: Sequence[Chart], path: Path) -> None:
    document = _blank()
    document.core_properties.title = printable(findings.title)[:255]
    document.add_heading(printable(findings.title), 0)
    document.add_paragraph(printable(findings.sentence))
    for warning in findings.warnings:
        _led(document, "Warning.", warning)
    for heading, text in (("Methods", findings.methods), ("Results", findings.results)):
        document.add_heading(heading)
        document.add_paragraph(printable(text))

    shown = [tables.table_one(findings)] if findings.features else []
    shown += [tables.effects_table(findings, one) for one in findings.contrasts if "estimates" in one.tables]
    _turn_page(document, landscape=sum(_widths(shown[0], 0)[0]) + NAMES > A4[0] - 2 * MARGIN)
    document.add_heading("Tables")
    for number, table in enumerate([*shown, tables.flow_table(findings)], 1):
        _led(document, f"Table {number}.", table.title, "Caption").paragraph_format.keep_with_next = True
        _add_table(document, table)
        document.add_paragraph(printable(table.note), NOTE)
    _turn_page(document, landscape=False)
    document.add_heading("Figures")
    for number, chart in enumerate((chart for chart in charts if chart.main), 1):
        _add_figure(document, chart)
        _led(document, f"Figure {number}. {chart.title}.", chart.note, "Caption")

    document.add_heading("To repeat this analysis")
    for name, fact in {"Command": findings.command, **findings.provenance}.items():
        if fact:
            _led(document, f"{name}:", fact, NOTE)
    with whole_file(path) as draft:
        document.save(str(draft))


def _blank() -> Document:
    """With plain styles, which an author can change in one place."""
    document = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    section = document.sections[0]
    section.page_width, section.page_height = map(Mm, A4)
    section.left_margin = section.right_margin = section.top_margin = section.bottom_margin = Mm(MARGIN)
    styles: Any = document.styles
    for name in (NOTE, CELL, NUMBER):
        styles.add_style(name, styles["Normal"].type).base_style = styles["Normal"]
    sizes = {"Normal": 11, "Title": 18, "Heading 1": 13, "Caption": 10, NOTE: 9, CELL: 9, NUMBER: 9}
    for name, size in sizes.items():
        font = styles[name].font
        font.name, font.size, font.color.rgb = "Times New Roman", Pt(size), RGBColor(0, 0, 0)
        for theme in ("w:asciiTheme", "w:hAnsiTheme"):  # a theme's font would win over the named one
            styles[name].element.rPr.rFonts.attrib.pop(qn(theme), None)
    styles["Caption"].font.bold, styles[NOTE].paragraph_format.space_before = False, Pt(4)
    for name in (CELL, NUMBER):
        spacing = styles[name].paragraph_format
        spacing.space_before, spacing.space_after, spacing.line_spacing = Pt(1.5), Pt(1.5), 1
    styles[NUMBER].paragraph_format.alignment = WD_ALIGN_PARAGRAPH.CENTER
    return document


def _turn_page(document: Document, landscape: bool) -> None:
    section = document.add_section()
    section.orientation = WD_ORIENT.LANDSCAPE if landscape else WD_ORIENT.PORTRAIT
    section.page_width, section.page_height = map(Mm, sorted(A4, reverse=landscape))


def _text_width(document: Document) -> float:
    return A4[document.sections[-1].orientation == WD_ORIENT.LANDSCAPE] - 2 * MARGIN


def _led(document: Document, lead: str, text: str, style: str | None = None) -> Any:
    paragraph = document.add_paragraph(style=style)
    paragraph.add_run(printable(lead)).bold = True
    paragraph.add_run(f" {printable(text)}")
    return paragraph


def _add_figure(document: Document, chart: Chart) -> None:
    paragraph = document.add_paragraph()
    paragraph.alignment, paragraph.paragraph_format.keep_with_next = WD_ALIGN_PARAGRAPH.CENTER, True
    height = min(25.4 * chart.figure.get_figheight(), TALLEST_FIGURE)
    picture = paragraph.add_run().add_picture(io.BytesIO(chart.png), height=Mm(height))
    picture._inline.docPr.set("descr", printable(chart.title))


def _add_table(document: Document, table: tables.PrintedTable) -> None:
    """With rules above and below the header and at the foot, as journals set one."""
    rows = [tables.PrintedRow(table.header[0], table.header[1:], main=True), *table.rows]
    made = document.add_table(len(rows), len(table.header))
    whole = _text_width(document)
    needed, broken = _widths(table, whole)
    shrink = min(1, (whole - NAMES * 3 / 4) / sum(needed))
    made.autofit, widths = False, [Mm(whole - shrink * sum(needed)), *(Mm(shrink * one) for one in needed)]
    for column, width in zip(made.columns, widths, strict=True):
        column.width = width
    # Looking a style up by its name is slow, so each is found once.
    name_style, number_style = (document.styles[name].style_id for name in (CELL, NUMBER))
    for place, (row, line) in enumerate(zip(rows, made.rows, strict=True)):
        cells = line.cells
        line._tr.get_or_add_trPr().extend(map(OxmlElement, ["w:cantSplit", *["w:tblHeader"] * (place == 0)]))
        for cell, width in zip(cells, widths, strict=True):
            cell.width = width
        numbers = [_lines(printable(text), broken or not place) for text in row.cells]
        if not row.cells:
            cells = (cells[0].merge(cells[-1]),)
        for cell, text in zip(cells, [printable(row.name), *numbers], strict=True):
            paragraph = cell.paragraphs[0]
            paragraph._p.style = name_style if cell is cells[0] else number_style
            paragraph.add_run(text).bold = (row.main and (not place or cell is cells[0])) or None
            if place in (0, len(rows) - 1):
                _rule(cell, ["top", "bottom"] if place == 0 else ["bottom"])
        first = cells[0].paragraphs[0].paragraph_format
        first.left_indent = Mm(4) if row.beneath else None
        heads = place + 1 < len(rows) and rows[place + 1].beneath and not row.beneath
        first.keep_with_next = heads or len(rows) < 20 or None


def _widths(table: tables.PrintedTable, whole: float) -> tuple[list[float], bool]:
    """Of each column of numbers, and whether a bracket has to start a line to leave room for the names."""
    columns = list(zip(*(row.cells for row in table.rows if row.cells), strict=True))
    for broken in (False, True):
        lines = [
            max(len(line) for text in own for line in _lines(text, broken).split("\n")) for own in columns
        ]
        widths = [
            PADDING + max(DIGIT * line, LETTER * word)
            for line, word in zip(lines, table.longest_words, strict=True)
        ]
        if sum(widths) + NAMES <= whole:
            break
    return widths, broken


def _lines(text: str, broken: bool) -> str:
    return text.replace(" (", "\n(") if broken else text


def _rule(cell: Any, sides: Sequence[str]) -> None:
    borders = OxmlElement("w:tcBorders")
    borders.extend(OxmlElement(f"w:{side}", {qn("w:val"): "single", qn("w:sz"): "6"}) for side in sides)
    cell._tc.get_or_add_tcPr().append(borders)
