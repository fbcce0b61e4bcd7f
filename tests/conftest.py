import os
from pathlib import Path

import pytest

# Tests run side by side, and threaded BLAS would only make them compete.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's files, which is not part of the project."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "networks").is_dir():
        pytest.skip("../shared is absent")
    return folder
