"""Loading and saving: the file's ending chooses the format."""

import gzip
import tomllib
import zlib
from os import PathLike
from pathlib import Path
from typing import Any

from bothways._atomic import replacing
from bothways._errors import BothwaysError, TooLarge, unknown
from bothways._formats import toml_network
from bothways._formats.draft import fault, within
from bothways._problems.network import Network

MAX_BYTES = 2**27  # After unpacking.


def load(
    path: str | PathLike[str], *, evidence: str | PathLike[str] | None = None, uai_order: str | None = None
) -> Any:
    """Read a model file."""
    with within(path):
        return _model(_text(Path(path)), Path(path).parent)


def save_network(network: Network, path: str | PathLike[str]) -> None:
    """Write a network as TOML."""
    with replacing(path) as scratch:
        scratch.write_text("\n".join(toml_network.write(network)) + "\n", encoding="utf-8")


def _model(text: str, folder: Path) -> Any:
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise BothwaysError(f"is not valid TOML: {error}") from None
    kind, _ = document.pop("kind", None), document.pop("format", 1)
    if kind == "network":
        return toml_network.read(document, text)
    from bothways._formats import families

    if kind not in families.KINDS:
        raise unknown("kind", kind, ["network", *families.KINDS])
    return families.read(kind, document, folder)


def _bytes(path: Path) -> bytes:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            stream.seek(MAX_BYTES)  # Unpacks piece by piece and keeps nothing.
            if stream.read(1):
                raise TooLarge(f"holds more than the limit of {MAX_BYTES >> 20} MiB")
            stream.seek(0)
            return stream.read()
    except (OSError, EOFError, zlib.error) as error:
        raise BothwaysError(f"cannot be read ({getattr(error, 'strerror', None) or error})") from None


def _text(path: Path) -> str:
    data = _bytes(path)
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise fault(data.count(b"\n", 0, error.start) + 1, "is not UTF-8 text; save it as UTF-8") from None
