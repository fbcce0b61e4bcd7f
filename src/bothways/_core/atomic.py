"""Writing a file so that a failure leaves the old one as it was."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from bothways._core.errors import BothwaysError


@contextmanager
def replacing(path: str | PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that takes the place of ``path`` if the block ends without an error."""
    with _scratch_beside(path) as (scratch, target):
        yield scratch
        if target.is_file():
            shutil.copymode(target, scratch)
        scratch.replace(target)


def refuse_unwritable(path: str | PathLike[str]) -> None:
    """Raise now the error that ``replacing`` would raise after a long run. Nothing is left behind."""
    with _scratch_beside(path) as (scratch, _):
        scratch.touch()


@contextmanager
def _scratch_beside(path: str | PathLike[str]) -> Iterator[tuple[Path, Path]]:
    """Yield a path in a temporary folder beside a file, and the file's own resolved path."""
    try:
        target = Path(path).resolve()
        if target.is_dir():
            raise IsADirectoryError("it is a folder")
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".bothways-") as folder:
            yield Path(folder, target.name), target
    except OSError as error:
        raise BothwaysError(f"{path}: cannot be written ({error.strerror or error})") from error
