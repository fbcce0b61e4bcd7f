"""Loading model files and network files, and saving networks. A file's ending chooses its format."""

import gzip
import os
import re
import tomllib
import zlib
from os import PathLike
from pathlib import Path
from typing import Any

from bothways._core.atomic import replacing
from bothways._core.errors import BothwaysError, TooLarge, unknown
from bothways._formats import families
from bothways._formats.errors import error_at, within
from bothways._formats.networks import bif, bif_writer, hugin, toml_network, uai, xdsl, xml_tree, xmlbif
from bothways._formats.networks.draft import MAX_ENTRIES
from bothways._problems.network import Network
from bothways._problems.noisy import NoisyMax

MAX_BYTES = 2**27  # The size of a file, after unpacking.
_MAX_SHOWN = 60  # Characters of a line of bad TOML that a message quotes.

_XML_ENDINGS = (".xml", ".xmlbif", ".bifxml", ".xbif", ".xdsl")
_ENDINGS = (".toml", ".bif", ".net", ".uai", *_XML_ENDINGS)
_WRITERS = {".toml": toml_network.write, ".bif": bif_writer.write}


def load(
    path: str | PathLike[str], *, evidence: str | PathLike[str] | None = None, uai_order: str | None = None
) -> Any:
    """Read a problem from a TOML model file, or a network from BIF, XMLBIF, Hugin NET, XDSL or UAI.

    Parameters
    ----------
    path
        The file, which may be gzipped. Its ending, before any ``.gz``, gives the format: ``.toml``, ``.bif``,
        ``.net``, ``.uai``, or for XML any of ``.xml``, ``.xmlbif``, ``.bifxml``, ``.xbif`` and ``.xdsl``. A
        CSV file that a model file names is looked for relative to the model file.
    evidence
        For a UAI file, the ``.evid`` file to apply.
    uai_order
        For a UAI file, the order of its tables: ``"standard"`` or ``"agrum"``. It is needed only where
        the file looks like aGrUM's and the order matters.

    Returns
    -------
    Network, GaussianMean, LinearRegression, BetaBinomial, GammaPoisson or LearnedNetwork
        The problem, ready for ``solve`` or ``check``. A model file's ``kind`` chooses the class. Every other
        format gives a ``Network``.

    Raises
    ------
    BothwaysError
        If the file cannot be read in full. The message gives the file and, where they apply, the line and
        the variable.
    TooLarge
        If the file holds more than 128 MiB once unpacked, or a network's tables more than 2**25 entries.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> text = '''
    ... kind = "network"
    ... [variables.Rain]
    ... states = ["yes", "no"]
    ... table = [0.2, 0.8]
    ... '''
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "rain.toml")
    ...     _ = path.write_text(text)
    ...     network = load(path)
    >>> network.states["Rain"], network.tables["Rain"].tolist()
    (('yes', 'no'), [0.2, 0.8])
    """
    ending = _ending(path)
    with within(path):
        if ending not in _ENDINGS:
            if os.path.isdir(path):
                raise BothwaysError("is a folder; name a file in it")
            raise BothwaysError(f"the ending must be one of {', '.join(_ENDINGS)}, with or without .gz")
        for option, value in (("evidence= (--evidence)", evidence), ("uai_order= (--uai-order)", uai_order)):
            if value is not None and ending != ".uai":
                raise BothwaysError(f"{option} applies only to .uai files")
        if not isinstance(evidence, str | PathLike | None):
            raise BothwaysError(
                "evidence= (--evidence) names an .evid file; for a dict, use load(...).given()"
            )
        if uai_order not in (None, *uai.ORDERS):
            raise unknown("order", uai_order, uai.ORDERS, where="uai_order= (--uai-order)")
        problem = _read(path, ending, uai_order)
    if evidence is None:
        return problem
    with within(evidence):
        return uai.observe(problem, _read_text(evidence))


def save_network(network: Network, path: str | PathLike[str]) -> None:
    """Write a network as TOML or BIF, gzipped if the name ends in ``.gz``. It must be able to load again."""
    ending = _ending(path)
    with within(path):
        if ending not in _WRITERS:
            raise BothwaysError("a network is saved as .toml or .bif, with or without .gz")
        sizes = {  # TOML keeps a noisy node in its compact form.
            name: 0 if ending == ".toml" and isinstance(table, NoisyMax) else table.size
            for name, table in network.tables.items()
        }
        largest = max(sizes, key=sizes.__getitem__)
        cause = f"the largest table is that of {largest}"
        if sizes[largest] and isinstance(network.tables[largest], NoisyMax):
            cause = f"BIF needs the noisy node {largest} as a full table, so save as .toml, which does not"
        if sum(sizes.values()) > MAX_ENTRIES:
            raise TooLarge(
                f"the tables have more than the {MAX_ENTRIES:,} entries that can be loaded again; {cause}"
            )
        data = bytearray()
        for line in _WRITERS[ending](network):
            try:
                data += f"{line}\n".encode()
            except UnicodeEncodeError:
                raise BothwaysError(f"a name in {line!r} is not valid Unicode; rename it") from None
            if len(data) > MAX_BYTES:
                raise TooLarge(
                    f"the file would pass the {MAX_BYTES >> 20} MiB that can be loaded again; {cause}"
                )
    with replacing(path) as scratch:
        scratch.write_bytes(gzip.compress(data, mtime=0) if _is_gzipped(path) else data)


def _read(path: str | PathLike[str], ending: str, uai_order: str | None) -> Any:
    """Return the problem in a file, by the reader for its ending."""
    if ending in _XML_ENDINGS:
        root = xml_tree.parse(_read_bytes(path))
        if root.tag not in ("bif", "network", "smile"):
            raise error_at(
                root.line, f"the root element is <{root.tag}>, not XMLBIF's <BIF> or XDSL's <smile>"
            )
        return xdsl.read(root) if root.tag == "smile" else xmlbif.read(root)
    text = _read_text(path)
    if ending == ".toml":
        return _read_model_file(text, Path(path).parent)
    if ending == ".uai":
        return uai.read(text, uai_order)
    return bif.read(text) if ending == ".bif" else hugin.read(text)


def _read_model_file(text: str, folder: Path) -> Any:
    """Return the problem in the text of a TOML model file, whose CSV files are relative to ``folder``."""
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        # Quoted with its escapes, the line shows a no-break space that an editor would hide.
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1][:_MAX_SHOWN] if place else ""
        quoted = f" in {line!r}" if line else ""
        raise BothwaysError(f"is not valid TOML: {error}{quoted}") from None
    kind = document.pop("kind", None)
    version = document.pop("format", toml_network.FIRST_FORMAT)
    newest = toml_network.NEWEST_FORMAT if kind in ("network", None) else toml_network.FIRST_FORMAT
    if type(version) is not int or version < 1:
        raise BothwaysError(
            f"format must be a whole number such as {toml_network.FIRST_FORMAT}, not {version!r}"
        )
    if version > newest:
        raise BothwaysError(f"format {version} is newer than format {newest}; upgrade bothways")
    if kind == "network":
        return toml_network.read(document, text)
    kinds = ["network", *families.KINDS]
    if kind is None:
        raise BothwaysError(f'needs kind = "..." above its first section; choose from {", ".join(kinds)}')
    if kind not in kinds:
        raise unknown("kind", kind, kinds)
    return families.read(kind, document, folder)


def _ending(path: str | PathLike[str]) -> str:
    """Return a file's ending in lower case, with its dot and without any ``.gz``."""
    if not isinstance(path, str | PathLike):
        raise BothwaysError(f"give the file's path as a str or a Path, not {type(path).__name__}")
    return os.path.splitext(os.fspath(path).lower().removesuffix(".gz"))[1]


def _is_gzipped(path: str | PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith(".gz")


def _read_bytes(path: str | PathLike[str]) -> bytes:
    """Return a file's unpacked bytes, or raise before reading them if there are more than ``MAX_BYTES``."""
    try:
        with gzip.open(path) if _is_gzipped(path) else open(path, "rb") as stream:
            stream.seek(MAX_BYTES)  # For gzip, this unpacks piece by piece and keeps nothing.
            if not stream.read(1):
                stream.seek(0)
                return stream.read()
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise BothwaysError(f"cannot be read ({getattr(error, 'strerror', None) or error})") from None
    raise TooLarge(f"holds more than the limit of {MAX_BYTES >> 20} MiB")


def _read_text(path: str | PathLike[str]) -> str:
    """Return a UTF-8 file's text, without a byte order mark and with Unix line endings."""
    data = _read_bytes(path)
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise error_at(line, "the text is not UTF-8; save the file as UTF-8") from None
