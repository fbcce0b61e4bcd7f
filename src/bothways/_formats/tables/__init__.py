"""The one reader of text tables, for data, cases and draws.

``lines`` numbers a file's lines, ``header`` finds the separator and the header among the first of them, and
``row_names`` finds a first column that has no heading. ``layout`` hands the rows to ``pandas.read_csv``,
``numbers`` settles the decimal mark, and ``totals`` finds rows that are no data. ``columns`` and ``cases``
read data and cases with these. A file that can be read in two ways is refused.
"""
