"""The problem that a command is about: its file, and the flags that change it."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import bothways as bw
from bothways._cli.script import SCRIPT, from_script, is_model
from bothways._core.errors import BothwaysError
from bothways._formats.networks.draft import within

States = Mapping[str, Sequence[str]]

SOLVE_OPTIONS = ("method", "max_bytes", "max_seconds")
_FORMS = {"given": "NAME=STATE", "do": "NAME=STATE", "likelihood": "NAME=STATE:NUMBER,..."}


def add_problem_flags(
    command: argparse.ArgumentParser, *, seconds: str = "for solving a PyMC model (120)"
) -> None:
    command.epilog = (
        "FILE may be script.py, or script.py:NAME to choose an object or a function in it. "
        "The Python file is run, though not as __main__, and must make a PyMC model, a Claim or a problem."
    )
    add = command.add_argument
    for flag, text in (
        ("given", "evidence; NAME=A,B says that one of those states holds"),
        ("likelihood", "uncertain evidence: a number for every state, with its label or in order"),
        ("do", "cut a variable from its parents, and set it"),
    ):
        add(f"--{flag}", action="append", default=[], metavar=_FORMS[flag], help=f"{text}; may be repeated")
    add("--seed", type=int, help="the same seed gives the same report")
    add("--json", action="store_true", help="print JSON")
    add("--method", help="for a network: auto, enumeration or elimination")
    add("--max-bytes", type=float, help="the memory that solving a network or a PyMC model may take (2e9)")
    add("--max-seconds", type=float, help=seconds)
    add("--evidence", metavar="FILE", help="the .evid file of a UAI network")
    add("--uai-order", help="the order of a UAI file's tables: standard or agrum")


def loaded(path: str, arguments: argparse.Namespace, *, claims: bool = True) -> Any:
    """The problem in a file, as the flags change it. Unless ``claims`` are wanted, one gives its model."""
    if not (script := SCRIPT.fullmatch(path)):
        problem = bw.load(path, evidence=arguments.evidence, uai_order=arguments.uai_order)
    elif chosen(arguments, "evidence", "uai_order"):
        raise BothwaysError(f"{path}: --evidence and --uai-order apply only to .uai files")
    else:
        problem = from_script(script[1], script[2], claims=claims)
    if isinstance(problem, bw.Network):
        return _changed(problem, arguments)
    used = [flag for flag in _FORMS if getattr(arguments, flag)] + [*chosen(arguments, "method", "max_bytes")]
    if isinstance(problem, bw.LearnedNetwork) and used == ["given"]:
        return replace(problem, predict_given={**problem.predict_given, **_given(arguments, problem.states)})
    open_to = ["method", "max_bytes"] if isinstance(problem, bw.Claim) else ["max_bytes"] * is_model(problem)
    for flag in used:
        if flag not in open_to:
            also = " and PyMC models" * (flag == "max_bytes")
            raise BothwaysError(f"{path}: --{flag.replace('_', '-')} applies only to networks{also}")
    return problem


def chosen(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _changed(network: "bw.Network", arguments: argparse.Namespace) -> "bw.Network":
    states = network.states
    given, weighed = _given(arguments, states), _settings(arguments, "likelihood", states)
    for name in given.keys() & weighed.keys():
        raise BothwaysError(f"{name} has both --given and --likelihood; keep one")
    network = network.do(_settings(arguments, "do", states)).given(given)
    with within("--likelihood"):
        return network.given_likelihood({name: _weights(name, text) for name, text in weighed.items()})


def _settings(arguments: argparse.Namespace, flag: str, states: States) -> dict[str, str]:
    settings: dict[str, str] = {}
    for setting in getattr(arguments, flag):
        # A name or a state may itself hold an equals sign.
        splits = [(setting[:i].strip(), setting[i + 1 :].strip()) for i, c in enumerate(setting) if c == "="]
        if not splits:
            raise BothwaysError(f"--{flag} takes {_FORMS[flag]}, not {setting!r}")
        name, value = next((split for split in splits if split[0] in states), splits[0])
        if settings.setdefault(name, value) != value:
            raise BothwaysError(f"--{flag} sets {name} to both {settings[name]} and {value}; keep one")
    return settings


def _given(arguments: argparse.Namespace, states: States) -> dict[str, str | list[str]]:
    """Commas separate states, unless the whole is a state."""
    return {
        name: [state.strip() for state in text.split(",")]
        if "," in text and text not in states.get(name, ())
        else text
        for name, text in _settings(arguments, "given", states).items()
    }


def _weights(name: str, text: str) -> list[float] | dict[str, float]:
    """A likelihood, as ``yes:0.8,no:0.1`` or ``0.8,0.1``."""
    items = [item.rpartition(":") for item in text.split(",")]
    labels = [label.strip() for label, colon, _ in items if colon]
    try:
        numbers = [float(number) for _, _, number in items]
        return dict(zip(dict.fromkeys(labels), numbers, strict=True)) if labels else numbers
    except ValueError:
        form = "give each state once, as in yes:0.8,no:0.1, or numbers alone in the order of the states"
        raise BothwaysError(f"{name}: {form}; got {text!r}") from None
