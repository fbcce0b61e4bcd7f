"""The problem that a command is about: its file, and the flags that change it."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import bothways as bw
from bothways._cli.script import SCRIPT, from_script, is_model
from bothways._core.errors import BothwaysError
from bothways._formats.errors import within

StateLabels = Mapping[str, Sequence[str]]

SOLVE_OPTIONS = ("method", "max_bytes", "max_seconds")
# The flags that change a network, and the form that each one's value takes.
_NETWORK_FLAGS = {"given": "NAME=STATE", "do": "NAME=STATE", "likelihood": "NAME=STATE:NUMBER,..."}


def add_problem_flags(
    command: argparse.ArgumentParser, *, seconds_help: str = "for solving a PyMC model (120)"
) -> None:
    """Add the flags of every command that reads a problem. ``seconds_help`` describes ``--max-seconds``."""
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
        add(
            f"--{flag}",
            action="append",
            default=[],
            metavar=_NETWORK_FLAGS[flag],
            help=f"{text}; may be repeated",
        )
    add("--seed", type=int, help="the same seed gives the same report")
    add("--json", action="store_true", help="print JSON")
    add("--method", help="for a network: auto, enumeration or elimination")
    add("--max-bytes", type=float, help="the memory that solving a network or a PyMC model may take (2e9)")
    add("--max-seconds", type=float, help=seconds_help)
    add("--evidence", metavar="FILE", help="the .evid file of a UAI network")
    add("--uai-order", help="the order of a UAI file's tables: standard or agrum")


def load_problem(path: str, arguments: argparse.Namespace, *, claims: bool = True) -> Any:
    """Return the problem in a file or a script, as the flags change it. Refuse a flag that does not apply.

    Unless the command can test ``claims``, a script's Claim stands for its model.
    """
    script = SCRIPT.fullmatch(path)
    if not script:
        problem = bw.load(path, evidence=arguments.evidence, uai_order=arguments.uai_order)
    elif options_set(arguments, "evidence", "uai_order"):
        raise BothwaysError(f"{path}: --evidence and --uai-order apply only to .uai files")
    else:
        problem = from_script(script[1], script[2], claims=claims)
    if isinstance(problem, bw.Network):
        return _apply_flags(problem, arguments)
    used = [flag for flag in _NETWORK_FLAGS if getattr(arguments, flag)]
    used += options_set(arguments, "method", "max_bytes")
    if isinstance(problem, bw.LearnedNetwork) and used == ["given"]:
        return replace(
            problem, predict_given={**problem.predict_given, **_evidence(arguments, problem.states)}
        )
    if isinstance(problem, bw.Claim):
        allowed = ["method", "max_bytes"]
    elif is_model(problem):
        allowed = ["max_bytes"]
    else:
        allowed = []
    for flag in used:
        if flag not in allowed:
            also = " and PyMC models" if flag == "max_bytes" else ""
            raise BothwaysError(f"{path}: --{flag.replace('_', '-')} applies only to networks{also}")
    return problem


def options_set(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Return those of the named options that the user set, so that the rest keep the library's defaults."""
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _apply_flags(network: "bw.Network", arguments: argparse.Namespace) -> "bw.Network":
    """Return the network after ``--do``, ``--given`` and ``--likelihood``."""
    states = network.states
    evidence = _evidence(arguments, states)
    likelihoods = _settings(arguments, "likelihood", states)
    if in_both := evidence.keys() & likelihoods.keys():
        raise BothwaysError(f"{next(iter(in_both))} has both --given and --likelihood; keep one")
    network = network.do(_settings(arguments, "do", states)).given(evidence)
    with within("--likelihood"):
        return network.given_likelihood(
            {name: _parse_likelihood(name, text) for name, text in likelihoods.items()}
        )


def _settings(arguments: argparse.Namespace, flag: str, states: StateLabels) -> dict[str, str]:
    """Return the text that a repeated flag such as ``--do NAME=STATE`` gives each variable."""
    settings: dict[str, str] = {}
    for setting in getattr(arguments, flag):
        # A name or a state may itself hold an equals sign.
        signs = [i for i, letter in enumerate(setting) if letter == "="]
        splits = [(setting[:i].strip(), setting[i + 1 :].strip()) for i in signs]
        if not splits:
            raise BothwaysError(f"--{flag} takes {_NETWORK_FLAGS[flag]}, not {setting!r}")
        name, value = next((split for split in splits if split[0] in states), splits[0])
        if settings.setdefault(name, value) != value:
            raise BothwaysError(f"--{flag} sets {name} to both {settings[name]} and {value}; keep one")
    return settings


def _evidence(arguments: argparse.Namespace, states: StateLabels) -> dict[str, str | list[str]]:
    """Return the evidence in ``--given``. Commas separate states, unless the text with them is one state."""
    evidence: dict[str, str | list[str]] = {}
    for name, text in _settings(arguments, "given", states).items():
        if "," in text and text not in states.get(name, ()):
            evidence[name] = [state.strip() for state in text.split(",")]
        else:
            evidence[name] = text
    return evidence


def _parse_likelihood(name: str, text: str) -> list[float] | dict[str, float]:
    """Return the likelihood in ``yes:0.8,no:0.1`` as a dict, or that in ``0.8,0.1`` as a list."""
    items = [item.rpartition(":") for item in text.split(",")]
    labels = [label.strip() for label, colon, _ in items if colon]
    try:
        numbers = [float(number) for _, _, number in items]
        return dict(zip(dict.fromkeys(labels), numbers, strict=True)) if labels else numbers
    except ValueError:
        form = "give each state once, as in yes:0.8,no:0.1, or numbers alone in the order of the states"
        raise BothwaysError(f"{name}: {form}; got {text!r}") from None
