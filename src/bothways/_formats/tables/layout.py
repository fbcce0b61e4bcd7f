"""A table's header and separator, and its rows as ``pandas.read_csv`` parses them."""

import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pandas as pd

from bothways._core.errors import BothwaysError
from bothways._core.text import counted
from bothways._formats.networks.draft import fault
from bothways._formats.tables.lines import RESAVE, SPACES, Line, split
from bothways._formats.tables.numbers import MISSING, NAN, Column, is_number, notation_of

BATCH = 8192  # Rows of text that are held at once, where a file need not be held whole.
_SAMPLED = 100  # Rows whose text shows what the points mean in columns that pandas has read as floats.
_DECIMAL_POINT = re.compile(r"\.(?:(?![0-9]{3}\b)|(?<=\b0\.)|(?<=[0-9]{4}\.))")  # It cannot mark thousands.
# Before 3.1, pandas may misread a float's last digits unless it is asked not to.
_PANDAS = tuple(map(int, pd.__version__.split(".")[:2]))
_EXACT_DIGITS = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}
_PLAIN_NUMBERS = "save plain numbers, with decimal points and no thousands marks, and commas between cells"

Row = tuple[int, list[str]]  # A line's number, and its cells.


@dataclass(frozen=True)
class Layout:
    """How a table's rows are read. Its frames have columns by position, and are indexed by line.

    Attributes
    ----------
    headings
        One for each column. Row names have an empty one.
    line
        The header's number. The table is what follows it.
    titles
        The rows above the header.
    """

    headings: list[str]
    line: int
    separator: str
    titles: Sequence[Row] = ()

    @property
    def width(self) -> int:
        """The number of columns, up to the last that has a heading."""
        return max((i + 1 for i, heading in enumerate(self.headings) if heading), default=1)

    @property
    def has_semicolons(self) -> bool:
        """Whether semicolons part the cells, as in countries where a point separates thousands."""
        return self.separator == ";" and self.width > 1

    def refuse_data_above(self, is_data: Callable[[list[str]], bool], kind: str, advice: str) -> None:
        """Raise if a row above the header, which would be dropped as a title, passes ``is_data``."""
        for line, cells in self.titles:
            if not cells[0].startswith("#") and is_data(cells):
                raise fault(
                    line, f"this row looks like {kind}, but the header is on line {self.line}; {advice}"
                )

    def batches(self, rows: Iterable[Line]) -> Iterator[pd.DataFrame]:
        """Yield the rows' cells as text, some rows at a time."""
        rest = iter(rows)
        while batch := list(islice(rest, BATCH)):
            yield self.text([line for line, _ in batch], [text for _, text in batch])

    def text(self, lines: Sequence[int], texts: Sequence[str]) -> pd.DataFrame:
        """Return the cells of some rows as text, given the rows' numbers and their text."""
        return self._parse(lines, texts, dtype=object, na_filter=False)

    def values(self, lines: Sequence[int], texts: Sequence[str], *, labels: bool = False) -> pd.DataFrame:
        """Return the cells as numbers, NaN included. With ``labels``, a column of words stays text."""
        frame = self._parse(lines, texts, keep_default_na=False, na_values=NAN, **_EXACT_DIGITS)
        kinds = [dtype.kind for dtype in frame.dtypes]
        columns = {}
        for i in (i for i, kind in enumerate(kinds) if kind not in "biuf"):
            cells = frame[i].astype(str).where(frame[i].notna(), "NA")
            if labels and _are_labels(cells):
                frame[i] = cells.str.strip()
            else:
                columns[i] = Column.of(self.headings[i], cells)
        if not columns and not self.has_semicolons:
            return frame
        # Whether pandas was right to take points for decimal marks depends on the other columns.
        floats = [i for i, kind in enumerate(kinds) if kind == "f"]
        pointed = list(islice((i for i, text in enumerate(texts) if "." in text), _SAMPLED))
        plain = islice((i for i, text in enumerate(texts) if _DECIMAL_POINT.search(text)), _SAMPLED)
        pointed = sorted({*pointed, *plain})
        sample = self._columns([lines[i] for i in pointed], [texts[i] for i in pointed], floats)
        notation = notation_of([*columns.values(), *sample.values()], self.has_semicolons, _PLAIN_NUMBERS)
        if notation.decimal == "," and sample:
            columns |= self._columns(lines, texts, floats)
        converted = {i: notation.convert(column, finite=False) for i, column in columns.items()}
        return pd.DataFrame({i: converted.get(i, frame[i]) for i in frame}, frame.index) if columns else frame

    def _columns(self, lines: Sequence[int], texts: Sequence[str], places: list[int]) -> dict[int, Column]:
        if not lines or not places:
            return {}
        frame = self.text(lines, texts)
        return {i: Column.of(self.headings[i], frame[i]) for i in places}

    def _parse(self, lines: Sequence[int], texts: Sequence[str], **options: Any) -> pd.DataFrame:
        """Return a column for each heading. pandas pads a short row, so rows are counted if one may be."""
        separator, rows = self.separator, texts
        if not separator.isascii():  # pandas splits at one byte.
            separator, rows = ",", [_with_commas(split(text, self.separator)) for text in texts]
        content = "".join(rows).encode()
        if b"\0" in content:  # pandas would end the cell there.
            line = next(line for line, text in zip(lines, texts, strict=True) if "\0" in text)
            raise fault(line, f"this row holds a NUL byte; delete it, or {RESAVE}")
        if content.count(b"\n", 0, -1) >= len(rows):
            self._refuse_swallowed_rows(lines, texts)
        options |= {
            "sep": r"\s+" if separator == SPACES else separator,
            "header": None,
            "skipinitialspace": True,
            "skip_blank_lines": False,
            "low_memory": False,  # Quicker for a wide table, and each column gets one type.
        }
        frame, size = pd.DataFrame(), len(self.headings)
        with suppress(ValueError):
            frame = pd.read_csv(io.BytesIO(content), **options)
        if frame.shape != (len(lines), size) or size > self.width or (frame[size - 1] == "").any():
            widths = list(map(self._checked_width, lines, texts))
            widest = max(size, *widths)
            if widest > size:
                self._refuse_spilled_rows(lines, texts, widths)
            if frame.shape != (len(lines), widest):
                with suppress(ValueError):
                    frame = pd.read_csv(io.BytesIO(content), names=range(widest), **options)
            if frame.shape != (len(lines), widest):
                raise BothwaysError(f"lines {lines[0]} to {lines[-1]} are not valid CSV; check their quotes")
            frame = frame.iloc[:, :size].copy()
        frame.index = pd.Index(lines)
        self._refuse_second_header(frame)
        return frame

    def _checked_width(self, line: int, text: str) -> int:
        """Return a row's number of cells. One that does not fit could put a value in the wrong column."""
        cells, size = split(text, self.separator) or [""], len(self.headings)
        if len(cells) == size and self.headings[-1]:
            return size
        # Notes may stand under a blank heading, but digits there are the tail of a number split at its comma.
        is_split = self.separator == "," and any(map(str.isdigit, cells[self.width : size]))
        if len(cells) < self.width:
            advice = "give each column a cell, or delete the row if the file was cut short"
        elif is_split or any(cells[size:]):
            advice = f"name every column, row names too, and quote any cell that holds {self.separator!r}"
            if self.separator == ",":
                advice += ", or save decimal commas with semicolons between cells"
        else:
            return len(cells)
        counts = f"this row has {counted(len(cells), 'value')} where there should be {self.width:,}"
        raise fault(line, f"{counts}; {advice}")

    def _refuse_swallowed_rows(self, lines: Sequence[int], texts: Sequence[str]) -> None:
        """Raise if a quoted cell spans lines that are each a whole row, as two ditto marks make it do."""
        for line, text in zip(lines, texts, strict=True):
            parts = [part.replace('"', "_") for part in text.splitlines() if part.strip()]
            widths = {len(split(part, self.separator)) for part in parts}
            if len(parts) > 1 and self.width > 1 and widths == {len(self.headings)}:
                cause = "a quotation mark joins this row to the next, though each has all its cells"
                raise fault(line, f"{cause}; delete a stray mark, or put the cell on one line")

    def _refuse_spilled_rows(self, lines: Sequence[int], texts: Sequence[str], widths: list[int]) -> None:
        """Raise if a longer row fills a last column that others leave empty. A cell of it may be split."""
        size = len(self.headings)
        if all(split(text, self.separator)[-1] for text, n in zip(texts, widths, strict=True) if n == size):
            return
        for line, text, width in zip(lines, texts, widths, strict=True):
            if width > size and split(text, self.separator)[size - 1]:
                cause = f"this row has {counted(width, 'value')} where others have {size:,}"
                advice = f"quote any cell that holds {self.separator!r}, or delete the spare one"
                raise fault(line, f"{cause}; {advice}")

    def _refuse_second_header(self, frame: pd.DataFrame) -> None:
        last = self.width - 1
        if last and frame[last].dtype.kind == "O":
            for line, *cells in frame[frame[last] == self.headings[last]].itertuples(name=None):
                if [str(cell).strip() for cell in cells] == self.headings:
                    raise fault(line, f"this row repeats the header on line {self.line}; delete one of them")


def _with_commas(cells: Iterable[str]) -> str:
    """Return some cells as a row of CSV."""
    return ",".join('"' + cell.replace('"', '""') + '"' for cell in cells) + "\n"


def _are_labels(cells: pd.Series) -> bool:
    """Return whether a column names states, rather than holding numbers and slips."""
    if re.fullmatch(r"-?[0-9]*[.,][0-9]*[1-9]", cells.iloc[0]):  # The usual case, found quickly.
        return False
    cells = cells.str.strip()
    distinct = set(cells.tolist())
    numbers = set(filter(is_number, distinct))
    if not (words := distinct - numbers):
        return False
    if numbers.issubset(NAN):
        return True
    # Labels such as "2+" may stand among whole numbers, but they recur and a slip does not.
    return (
        all(re.fullmatch(r"[-+]?\d+(\.0*)?", number) or number in NAN for number in numbers)
        and not any(cell.lower() in MISSING for cell in distinct)
        and cells[cells.isin(words)].duplicated(keep=False).all()
    )
