"""Converting between plain tensors and those of ``pymc.dims``, whose axes have names."""

from typing import Any


def is_labelled(variable: Any) -> bool:
    """Return whether a variable's axes have names."""
    return hasattr(variable.type, "dims")


def unlabelled(variable: Any) -> Any:
    """Return a variable as a plain tensor."""
    return variable.values if is_labelled(variable) else variable


def labelled_like(tensor: Any, like: Any) -> Any:
    """Return a tensor with the names of another variable's axes, if that has any."""
    if not is_labelled(like):
        return tensor
    from pytensor.xtensor import as_xtensor  # PyTensor 2 warns of it on import.

    return as_xtensor(tensor, like.type.dims)
