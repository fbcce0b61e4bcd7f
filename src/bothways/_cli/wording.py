"""The library's advice in the words of the command line: ``--max-seconds`` for ``max_seconds``.

An option is known by the words around it, so a variable or a file that shares its name is left alone.
"""

import argparse
import re
from dataclasses import replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bothways._report.report import Report

# The keywords that have a flag.
_KEYWORDS = (
    *("max_seconds", "max_bytes", "method", "evidence", "uai_order", "query", "seed"),
    *("alpha", "tolerance", "sampler", "draws", "chains", "names", "variables", "burn_in"),
)
# A flag that may be repeated is in the singular.
_SINGULAR = {"names": "name", "variables": "variable"}
# The command that has a flag, for flags that the advice of another command may name.
_COMMAND_OF = {"query": "solve", "sampler": "check", "variables": "compare"}
_PLURAL = {singular: keyword for keyword, singular in _SINGULAR.items()}
_KEYWORD = rf"(?:{'|'.join(_KEYWORDS)})"

# Advice whose option has a flag of another name, or none at all, and what to say in its place.
_PHRASES = {
    "columns in names=": "columns in --columns",
    "names lists ": "--columns lists ",
    "give log_weights=": "give a column of log weights, with --name COLUMN=log_weight",
    "allow more seconds": "raise max_seconds",
    "calibrate or compare_draws": "bothways compare-draws, or calibrate in Python",
    "with compare or calibrate": "with bothways compare, or with calibrate in Python",
    "; check_kernel tests": "; in Python, check_kernel tests",
    "bothways.sample's": "the one that bothways check runs",
}
_PHRASES_WITHOUT_COLUMNS = {"columns in names=": "columns in Python's read_draws"}

_IN_A_SCRIPT = re.compile(r"\.py: line \d+: ", re.I)  # fit.py: line 4:
_BESIDE_ITS_FLAG = re.compile(r"\b[a-z_]+(?:=|\(\))? \(--([a-z-]+)\)")  # names= (--name)
_SPARE_FLAG = re.compile(r" \(--[a-z-]+(?: \w+)?\)")  # (--uai-order)
_WITH_A_WORD = re.compile(rf'\b({_KEYWORD})="(\w+)"(?: or "(\w+)")?')  # sampler="pymc"
_WITH_A_NUMBER = re.compile(r"\b(max_seconds|max_bytes)=(?=\d)")  # max_seconds=60
_WITH_NOTHING = re.compile(rf"\b({_KEYWORD})=(?=[ .,;]|$)")  # burn_in=
_WHAT_TO_RAISE = re.compile(r"\b[Rr]aise [\w, ]+")  # Raise max_seconds or tolerance
_LIMIT = re.compile(r"(?:the )?(?<![\w-])(max_seconds|max_bytes|tolerance)\b")
_REFUSED = re.compile(rf"(?:^|(?<=: ))({_KEYWORD})(?= must )")  # alpha must be positive


def with_flags(message: str, arguments: argparse.Namespace) -> str:
    """Return a message with flags in place of keywords. One about a line of a user's script is left alone.

    >>> with_flags("Raise max_seconds or tolerance.", argparse.Namespace())
    'Raise --max-seconds or --tolerance.'
    """

    def flag(keyword: str) -> str:
        """Return a keyword's flag, after the command that has it if the running command does not."""
        command = (
            f"bothways {_COMMAND_OF[keyword]} " if keyword in _COMMAND_OF and keyword not in arguments else ""
        )
        return f"{command}--{_SINGULAR.get(keyword, keyword).replace('_', '-')}"

    def flag_if_set(match: re.Match[str]) -> str:
        keyword = match[1]
        return keyword if getattr(arguments, keyword, None) is None else flag(keyword)

    def flag_with_words(match: re.Match[str]) -> str:
        keyword, word, other_word = match.groups()
        alternative = f" or {other_word}" if other_word else ""
        return f"{flag(keyword)} {word}{alternative}"

    if _IN_A_SCRIPT.search(message):
        return message
    phrases = _PHRASES if "columns" in arguments else _PHRASES | _PHRASES_WITHOUT_COLUMNS
    for phrase, replacement in phrases.items():
        message = message.replace(phrase, replacement)
    for pattern, rewrite in (
        (_BESIDE_ITS_FLAG, lambda match: flag(_PLURAL.get(match[1], match[1]))),
        (_SPARE_FLAG, lambda match: ""),
        (_WITH_A_WORD, flag_with_words),
        (_WITH_A_NUMBER, lambda match: f"{flag(match[1])} "),
        (_WITH_NOTHING, lambda match: flag(match[1])),
        (_WHAT_TO_RAISE, lambda match: _LIMIT.sub(lambda limit: flag(limit[1]), match[0])),
        (_REFUSED, flag_if_set),
    ):
        message = pattern.sub(rewrite, message)
    return message


def reword_report(report: "Report", arguments: argparse.Namespace) -> "Report":
    """Return the report with flags in its sentences."""
    return replace(
        report,
        reason=with_flags(report.reason, arguments),
        advice=with_flags(report.advice, arguments),
        findings=tuple(with_flags(finding, arguments) for finding in report.findings),
        untested=tuple(with_flags(cause, arguments) for cause in report.untested),
        error=with_flags(report.error, arguments) if report.error else report.error,
    )
