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
_SINGULAR = {"names": "name", "variables": "variable"}
# Of flags that another command's advice may name.
_HOMES = {"query": "solve", "sampler": "check", "variables": "compare"}
_PLURAL = {singular: keyword for keyword, singular in _SINGULAR.items()}
_KEYWORD = rf"(?:{'|'.join(_KEYWORDS)})"

# What has no flag of the same name, or none at all.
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
_UNLISTED = {"columns in names=": "columns in Python's read_draws"}  # For a command with no --columns.

_IN_A_SCRIPT = re.compile(r"\.py: line \d+: ", re.I)
_BESIDE_ITS_FLAG = re.compile(r"\b[a-z_]+(?:=|\(\))? \(--([a-z-]+)\)")  # names= (--name)
_SPARE_FLAG = re.compile(r" \(--[a-z-]+(?: \w+)?\)")
_WITH_A_WORD = re.compile(rf'\b({_KEYWORD})="(\w+)"(?: or "(\w+)")?')  # sampler="pymc"
_WITH_A_NUMBER = re.compile(r"\b(max_seconds|max_bytes)=(?=\d)")
_WITH_NOTHING = re.compile(rf"\b({_KEYWORD})=(?=[ .,;]|$)")
_WHAT_TO_RAISE = re.compile(r"\b[Rr]aise [\w, ]+")
_LIMIT = re.compile(r"(?:the )?(?<![\w-])(max_seconds|max_bytes|tolerance)\b")
_REFUSED = re.compile(rf"(?:^|(?<=: ))({_KEYWORD})(?= must )")


def with_flags(message: str, arguments: argparse.Namespace) -> str:
    """Return a message that names flags. One from a user's script is about that script's Python.

    >>> with_flags("Raise max_seconds or tolerance.", argparse.Namespace())
    'Raise --max-seconds or --tolerance.'
    """

    def flag(keyword: str) -> str:
        command = f"bothways {_HOMES[keyword]} " if keyword in _HOMES and keyword not in arguments else ""
        return f"{command}--{_SINGULAR.get(keyword, keyword).replace('_', '-')}"

    def if_given(found: re.Match[str]) -> str:
        return found[1] if getattr(arguments, found[1], None) is None else flag(found[1])

    if _IN_A_SCRIPT.search(message):
        return message
    for phrase, instead in (_PHRASES if "columns" in arguments else _PHRASES | _UNLISTED).items():
        message = message.replace(phrase, instead)
    for pattern, rewritten in (
        (_BESIDE_ITS_FLAG, lambda m: flag(_PLURAL.get(m[1], m[1]))),
        (_SPARE_FLAG, lambda m: ""),
        (_WITH_A_WORD, lambda m: f"{flag(m[1])} {m[2]}" + (f" or {m[3]}" if m[3] else "")),
        (_WITH_A_NUMBER, lambda m: f"{flag(m[1])} "),
        (_WITH_NOTHING, lambda m: flag(m[1])),
        (_WHAT_TO_RAISE, lambda m: _LIMIT.sub(lambda limit: flag(limit[1]), m[0])),
        (_REFUSED, if_given),
    ):
        message = pattern.sub(rewritten, message)
    return message


def reworded(report: "Report", arguments: argparse.Namespace) -> "Report":
    """Return the report with flags in its sentences."""
    return replace(
        report,
        reason=with_flags(report.reason, arguments),
        advice=with_flags(report.advice, arguments),
        findings=tuple(with_flags(finding, arguments) for finding in report.findings),
        untested=tuple(with_flags(cause, arguments) for cause in report.untested),
        error=report.error and with_flags(report.error, arguments),
    )
