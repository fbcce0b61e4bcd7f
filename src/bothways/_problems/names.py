"""The names that variables take in PyMC models and ArviZ containers."""

from collections.abc import Iterable


def model_names(names: Iterable[str]) -> dict[str, str]:
    """Map each name to itself or, where PyMC or ArviZ would reject or silently drop it, to a close one.

    >>> model_names(["rain", "chain", "a/b", "a_b"])
    {'rain': 'rain', 'chain': 'chain_', 'a/b': 'a_b_', 'a_b': 'a_b'}
    """
    renamed = {name: name for name in names}
    taken = {*renamed, "chain", "draw"}
    for name in renamed:
        safe = name.replace("/", "_").replace("\0", "_")
        if safe.startswith("::") or safe.endswith("::") or safe == ".":
            safe = safe.replace(":", "_").replace(".", "_")
        if safe != name or name in ("chain", "draw") or name.endswith("__"):
            # PyMC takes a name that ends in two underscores for a transformed variable.
            while safe in taken or safe.endswith("__"):
                safe += "v" if safe.endswith("_") else "_"
            renamed[name] = safe
            taken.add(safe)
    return renamed
