"""The one reader of text tables, for data, cases and draws.

``lines`` numbers a file's lines, ``header`` finds the separator and the header among the first of them,
``layout`` hands the rows to ``pandas.read_csv``, and ``numbers`` settles the decimal mark. ``totals``
finds rows that are no data. ``columns`` and ``cases`` read data and cases with these. Whatever has two
readings is refused.
"""
