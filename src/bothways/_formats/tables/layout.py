"""Parsing a table's rows with ``pandas.read_csv`` once its layout is known, and refusing rows that slip."""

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
from bothways._formats.errors import error_at
from bothways._formats.tables.lines import RESAVE_ADVICE, SPACES, NumberedLine, split
from bothways._formats.tables.numbers import MISSING_WORDS, NAN_WORDS, NumberColumn, is_number, notation_of

BATCH = 8192  # Rows of text that are held at once, where a file need not be held whole.
_SAMPLED_ROWS = 100  # Rows whose text shows what the points mean in columns that pandas has read as floats.
_DECIMAL_POINT = re.compile(r"\.(?:(?![0-9]{3}\b)|(?<=\b0\.)|(?<=[0-9]{4}\.))")  # It cannot mark thousands.
# Before 3.1, pandas may misread a float's last digits unless it is asked not to.
_PANDAS_VERSION = tuple(map(int, pd.__version__.split(".")[:2]))
_EXACT_DIGITS = {"float_precision": "round_trip"} if _PANDAS_VERSION < (3, 1) else {}
_PLAIN_NUMBERS = "save plain numbers, with decimal points and no thousands marks, and commas between cells"

SplitRow = tuple[int, list[str]]  # A line's number, and its cells.


@dataclass(frozen=True)
class TableLayout:
    """A table's header and separator, and the parser of its rows.

    The frames that it returns are indexed by line number, and their columns by position.

    Attributes
    ----------
    headings
        One for each column. Row names have an empty one.
    line
        The header's line number. The table is what follows it.
    separator
        The character between cells, or ``SPACES``.
    titles
        The rows above the header.
    """

    headings: list[str]
    line: int
    separator: str
    titles: Sequence[SplitRow] = ()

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
                raise error_at(
                    line, f"this row looks like {kind}, but the header is on line {self.line}; {advice}"
                )

    def batches(self, rows: Iterable[NumberedLine]) -> Iterator[pd.DataFrame]:
        """Yield the rows' cells as text, some rows at a time."""
        rest = iter(rows)
        while batch := list(islice(rest, BATCH)):
            yield self.text([line for line, _ in batch], [text for _, text in batch])

    def text(self, lines: Sequence[int], texts: Sequence[str]) -> pd.DataFrame:
        """Return the cells of some rows as text, given the rows' numbers and their text."""
        return self._parse(lines, texts, dtype=object, na_filter=False)

    def values(self, lines: Sequence[int], texts: Sequence[str], *, labels: bool = False) -> pd.DataFrame:
        """Return the cells as numbers, NaN included. With ``labels``, a column of words stays text."""
        frame = self._parse(lines, texts, keep_default_na=False, na_values=NAN_WORDS, **_EXACT_DIGITS)
        kinds = [dtype.kind for dtype in frame.dtypes]
        unparsed = {}
        for place, kind in enumerate(kinds):
            if kind in "biuf":
                continue
            cells = frame[place].astype(str).where(frame[place].notna(), "NA")
            if labels and _are_labels(cells):
                frame[place] = cells.str.strip()
            else:
                unparsed[place] = NumberColumn.of(self.headings[place], cells)
        if not unparsed and not self.has_semicolons:
            return frame
        # Whether pandas was right to take points for decimal marks depends on the other columns.
        floats = [place for place, kind in enumerate(kinds) if kind == "f"]
        rows = _rows_with_points(texts)
        sample = self._number_columns([lines[row] for row in rows], [texts[row] for row in rows], floats)
        notation = notation_of([*unparsed.values(), *sample.values()], self.has_semicolons, _PLAIN_NUMBERS)
        if notation.decimal == "," and sample:
            unparsed |= self._number_columns(lines, texts, floats)
        if not unparsed:
            return frame
        converted = {place: notation.convert(column, finite=False) for place, column in unparsed.items()}
        return pd.DataFrame({place: converted.get(place, frame[place]) for place in frame}, frame.index)

    def _number_columns(
        self, lines: Sequence[int], texts: Sequence[str], places: list[int]
    ) -> dict[int, NumberColumn]:
        """Return the columns at ``places`` in some rows, as text that is yet to be converted."""
        if not lines or not places:
            return {}
        frame = self.text(lines, texts)
        return {place: NumberColumn.of(self.headings[place], frame[place]) for place in places}

    def _parse(self, lines: Sequence[int], texts: Sequence[str], **options: Any) -> pd.DataFrame:
        """Return a frame with a column for each heading, passing ``options`` to ``read_csv``.

        pandas pads a short row without a word, so each row's cells are counted if any row may be short.
        """
        separator = self.separator
        rows = texts
        if not separator.isascii():  # pandas splits at one byte.
            separator = ","
            rows = [_as_csv_row(split(text, self.separator)) for text in texts]
        content = "".join(rows).encode()
        if b"\0" in content:  # pandas would end the cell there.
            line = next(line for line, text in zip(lines, texts, strict=True) if "\0" in text)
            raise error_at(line, f"this row holds a NUL byte; delete it, or {RESAVE_ADVICE}")
        if content.count(b"\n", 0, -1) >= len(rows):  # Some row spans lines.
            self._refuse_swallowed_rows(lines, texts)
        options |= {
            "sep": r"\s+" if separator == SPACES else separator,
            "header": None,
            "skipinitialspace": True,
            "skip_blank_lines": False,
            "low_memory": False,  # Quicker for a wide table, and each column gets one type.
        }
        frame = pd.DataFrame()
        column_count = len(self.headings)
        with suppress(ValueError):
            frame = pd.read_csv(io.BytesIO(content), **options)
        if (
            frame.shape != (len(lines), column_count)
            or column_count > self.width
            or (frame[column_count - 1] == "").any()
        ):
            widths = list(map(self._checked_width, lines, texts))
            widest = max(column_count, *widths)
            if widest > column_count:
                self._refuse_spilled_rows(lines, texts, widths)
            if frame.shape != (len(lines), widest):
                with suppress(ValueError):
                    frame = pd.read_csv(io.BytesIO(content), names=range(widest), **options)
            if frame.shape != (len(lines), widest):
                raise BothwaysError(f"lines {lines[0]} to {lines[-1]} are not valid CSV; check their quotes")
            frame = frame.iloc[:, :column_count].copy()
        frame.index = pd.Index(lines)
        self._refuse_second_header(frame)
        return frame

    def _checked_width(self, line: int, text: str) -> int:
        """Return a row's number of cells, or raise if it could put a value in the wrong column."""
        cells = split(text, self.separator) or [""]
        column_count = len(self.headings)
        if len(cells) == column_count and self.headings[-1]:
            return column_count
        # Notes may stand under a blank heading, but digits there are the tail of a number split at its comma.
        is_split = self.separator == "," and any(map(str.isdigit, cells[self.width : column_count]))
        if len(cells) < self.width:
            advice = "give each column a cell, or delete the row if the file was cut short"
        elif is_split or any(cells[column_count:]):
            advice = f"name every column, row names too, and quote any cell that holds {self.separator!r}"
            if self.separator == ",":
                advice += ", or save decimal commas with semicolons between cells"
        else:
            return len(cells)
        counts = f"this row has {counted(len(cells), 'value')} where there should be {self.width:,}"
        raise error_at(line, f"{counts}; {advice}")

    def _refuse_swallowed_rows(self, lines: Sequence[int], texts: Sequence[str]) -> None:
        """Raise if a quoted cell spans lines that are each a whole row, as two ditto marks make it do."""
        for line, text in zip(lines, texts, strict=True):
            parts = [part.replace('"', "_") for part in text.splitlines() if part.strip()]
            widths = {len(split(part, self.separator)) for part in parts}
            if len(parts) > 1 and self.width > 1 and widths == {len(self.headings)}:
                cause = "a quotation mark joins this row to the next, though each has all its cells"
                raise error_at(line, f"{cause}; delete a stray mark, or put the cell on one line")

    def _refuse_spilled_rows(self, lines: Sequence[int], texts: Sequence[str], widths: list[int]) -> None:
        """Raise if a longer row fills a last column that others leave empty. A cell of it may be split."""
        column_count = len(self.headings)
        regular = (text for text, width in zip(texts, widths, strict=True) if width == column_count)
        if all(split(text, self.separator)[-1] for text in regular):
            return
        for line, text, width in zip(lines, texts, widths, strict=True):
            if width > column_count and split(text, self.separator)[column_count - 1]:
                cause = f"this row has {counted(width, 'value')} where others have {column_count:,}"
                advice = f"quote any cell that holds {self.separator!r}, or delete the spare one"
                raise error_at(line, f"{cause}; {advice}")

    def _refuse_second_header(self, frame: pd.DataFrame) -> None:
        """Raise if a row repeats the header, as where two files were pasted together."""
        last = self.width - 1
        if last and frame[last].dtype.kind == "O":
            for line, *cells in frame[frame[last] == self.headings[last]].itertuples(name=None):
                if [str(cell).strip() for cell in cells] == self.headings:
                    raise error_at(
                        line, f"this row repeats the header on line {self.line}; delete one of them"
                    )


def refuse_values_without_heading(batch: pd.DataFrame, place: int) -> None:
    """Raise if a column of text, which has no heading, has a value in any of a batch's rows."""
    is_filled = batch[place].str.strip() != ""
    if is_filled.any():
        cause = f"column {place + 1} has a value but no heading; name its variable"
        raise error_at(is_filled.idxmax(), cause)


def _rows_with_points(texts: Sequence[str]) -> list[int]:
    """Return the indices of the first rows with a point, and of the first whose point must be decimal."""
    with_any = (row for row, text in enumerate(texts) if "." in text)
    with_decimal = (row for row, text in enumerate(texts) if _DECIMAL_POINT.search(text))
    return sorted({*islice(with_any, _SAMPLED_ROWS), *islice(with_decimal, _SAMPLED_ROWS)})


def _as_csv_row(cells: Iterable[str]) -> str:
    """Return some cells as a row of CSV."""
    return ",".join('"' + cell.replace('"', '""') + '"' for cell in cells) + "\n"


def _are_labels(cells: pd.Series) -> bool:
    """Return whether a column names states, rather than holding numbers with some typing errors."""
    if re.fullmatch(r"-?[0-9]*[.,][0-9]*[1-9]", cells.iloc[0]):  # The usual case, found quickly.
        return False
    cells = cells.str.strip()
    distinct = set(cells.tolist())
    numbers = set(filter(is_number, distinct))
    words = distinct - numbers
    if not words:
        return False
    if numbers.issubset(NAN_WORDS):
        return True
    # Labels such as "2+" may stand among whole numbers, but they recur and a typing error does not.
    return (
        all(re.fullmatch(r"[-+]?\d+(\.0*)?", number) or number in NAN_WORDS for number in numbers)
        and not any(cell.lower() in MISSING_WORDS for cell in distinct)
        and cells[cells.isin(words)].duplicated(keep=False).all()
    )
