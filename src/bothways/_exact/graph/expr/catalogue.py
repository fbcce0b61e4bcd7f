"""Which of PyTensor's operations are translated, and under what name.

An operation is known by its class, and never by the name of its class. A subclass counts only if it
inherits every way of being computed, as PyMC's marker classes do. An operation with a property that is not
listed here is unknown too, so a new option in PyTensor cannot be ignored by mistake.
"""

import warnings
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

_METHODS = ("perform", "make_thunk", "c_code", "impl", "nfunc_spec")

# These only allow memory to be reused, or a check to be dropped, and change no result.
_HINTS = (
    "as_view can_be_replaced_by_ninf destroyhandler_tolerate_aliased inplace inplace_pattern "
    "no_zeros_in_input overwrite_a overwrite_b view"
)
_REDUCING = "scalar_op axis dtype acc_dtype upcast_discrete_output initial"
_LINEAR_ALGEBRA = {
    "Cholesky": "lower",
    "CholeskySolve": "lower b_ndim",
    "Det": "",
    "Eigvalsh": "lower",
    "MatrixInverse": "",
    "SLogDet": "",
    "Solve": "assume_a lower b_ndim",
    "SolveTriangular": "unit_diagonal lower b_ndim",
}

# For each module, its classes and the properties that their translations take into account. Each version
# of PyTensor lacks some of them.
_OPERATIONS = {
    "pymc.logprob.utils": {"CheckParameterValue": "msg exc_type"},
    "pytensor.compile.builders": {"OpFromGraph": ""},
    "pytensor.compile.ops": {"DeepCopyOp": "", "TypeCastingOp": "assumptions", "ViewOp": ""},
    "pytensor.conditional.op": {"IfElse": "n_outs"},
    "pytensor.printing": {"Print": "message attrs global_fn"},
    "pytensor.raise_op": {"CheckAndRaise": "msg exc_type"},
    "pytensor.scan.op": {"Scan": ""},
    "pytensor.tensor.basic": {
        "ARange": "dtype",
        "Alloc": "",
        "AllocEmpty": "dtype",
        "ExtractDiag": "offset axis1 axis2",
        "Eye": "dtype",
        "Join": "axis",
        "MakeVector": "dtype",
        "Nonzero": "",
        "ScalarFromTensor": "",
        "Split": "len_splits axis",
        "TensorFromScalar": "",
    },
    "pytensor.tensor.blockwise": {"Blockwise": "core_op signature"},
    "pytensor.tensor.elemwise": {
        "CAReduce": _REDUCING,
        "DimShuffle": "input_ndim new_order",
        "Elemwise": "scalar_op",
    },
    "pytensor.tensor.extra_ops": {
        "CumOp": "axis mode",
        "FillDiagonal": "",
        "FillDiagonalOffset": "",
        "Repeat": "axis",
        "Unique": "return_index return_inverse return_counts axis",
    },
    "pytensor.tensor.math": {"Argmax": "axis", "Dot": ""}
    | dict.fromkeys(["All", "Any", "Max", "Min", "Prod", "Sum"], _REDUCING),
    "pytensor.tensor.reshape": {"JoinDims": "start_axis n_axes", "SplitDims": "axis"},
    "pytensor.tensor.shape": {"Reshape": "ndim", "Shape": "", "Shape_i": "i", "SpecifyShape": ""},
    "pytensor.tensor.sort": {"ArgSortOp": "kind axis", "SortOp": "kind axis"},
    "pytensor.tensor.special": {
        "LogAddExp": "",
        "LogSoftmax": "axis",
        "LogSumExp": "axis",
        "Softmax": "axis",
    },
    "pytensor.tensor.subtensor": {
        "AdvancedIncSubtensor": "idx_list set_instead_of_inc ignore_duplicates",
        "AdvancedIncSubtensor1": "set_instead_of_inc",
        "AdvancedSubtensor": "idx_list",
        "AdvancedSubtensor1": "",
        "IncSubtensor": "idx_list set_instead_of_inc",
        "Subtensor": "idx_list",
    },
}
_OPERATIONS["pytensor.ifelse"] = _OPERATIONS["pytensor.conditional.op"]
_OPERATIONS |= {
    f"pytensor.tensor.{module}": _LINEAR_ALGEBRA
    for module in (
        "linalg.decomposition.cholesky",
        "linalg.decomposition.eigen",
        "linalg.inverse",
        "linalg.solvers.general",
        "linalg.solvers.psd",
        "linalg.solvers.triangular",
        "linalg.summary",
        "nlinalg",
        "slinalg",
    )
}
_SCALAR_MODULES = ("pytensor.scalar.basic", "pytensor.scalar.math", "pymc.distributions.dist_math")
# The scalar operations that are translated although they name no function of NumPy's or SciPy's.
_SCALARS = "Cast Clip Identity Log1mexp RoundHalfAwayFromZero Second Softplus TriGamma"

# Enough for all of PyTensor's classes, while those that users make on the fly can still be freed.
_MAX_CACHED_CLASSES = 1024


def identify(op: Any) -> str | None:
    """Return PyTensor's name for an operation that is in the catalogue, and None for any other."""
    cls: type = type(op)
    return _identify_class(cls)


def identify_scalar(scalar_op: Any) -> str | None:
    """Return the kind of node for one of PyTensor's or PyMC's scalar operations, and None for any other."""
    return _scalar_kinds().get(type(scalar_op))


@lru_cache(_MAX_CACHED_CLASSES)
def _identify_class(cls: type) -> str | None:
    entries = _entries()
    base = next((base for base in cls.__mro__ if base in entries), None)
    if base is None or any(
        getattr(cls, method, None) is not getattr(base, method, None) for method in _METHODS
    ):
        return None
    name, properties = entries[base]
    if name == "OpFromGraph":  # Its inner graph says all, whatever properties it was built from.
        return name
    return name if properties.issuperset(getattr(cls, "__props__", ())) else None


def _members(module_name: str) -> dict[str, Any]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTensor 3 warns of the modules that PyTensor 2 uses.
            return vars(import_module(module_name))
    except ImportError:
        return {}


@cache
def _entries() -> dict[type, tuple[str, frozenset[str]]]:
    entries = {}
    for module_name, classes in _OPERATIONS.items():
        members = _members(module_name)
        for name, properties in classes.items():
            if name in members:
                entries[members[name]] = name, frozenset(f"{properties} {_HINTS}".split())
    for name in ("Dot", "StructuredDot"):
        entries[_members("pytensor.sparse.math")[name]] = "SparseDot", frozenset()
    return entries


@cache
def _scalar_kinds() -> dict[type, str]:
    kinds = {}
    for module_name in _SCALAR_MODULES:
        for name, member in _members(module_name).items():
            is_translated = getattr(member, "nfunc_spec", None) or name in _SCALARS.split()
            if isinstance(member, type) and is_translated and name == member.__name__:
                kinds[member] = name.lower()
    return kinds
