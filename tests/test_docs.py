"""The manual's examples, run in order in a folder that holds a copy of ``models``.

A ``python`` block is run, and a ``text`` block after it is its output. A ``pycon`` block is a doctest.
In an ``sh`` block each ``bothways`` line must succeed. A block with a name after its language is a file.
The README's ``diff`` block mends its test of a Gibbs sampler, which is run before and after.
"""

import doctest
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

import bothways as bw
from bothways import _cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)


def without_rounding_noise(text):
    return re.sub(r"densities match to \S+", "densities match", text)


@pytest.mark.parametrize(
    "page",
    [PAGES[0], *(pytest.param(page, marks=pytest.mark.slow) for page in PAGES[1:])],
    ids=lambda page: page.name,
)
def test_the_examples_run_and_print_what_is_shown(page, capsys):
    names = {"__name__": __name__}
    for language, file, code, shown in BLOCK.findall(page.read_text(encoding="utf-8")):
        capsys.readouterr()
        if file:
            Path(file).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(code, names)
            assert without_rounding_noise(capsys.readouterr().out) == without_rounding_noise(shown)
        elif language == "pycon":
            test = doctest.DocTestParser().get_doctest(code, names, page.name, str(page), 0)
            result = doctest.DocTestRunner(optionflags=FLAGS).run(test, clear_globs=False)
            assert result.attempted and not result.failed, capsys.readouterr().out
            names = test.globs
        elif language == "sh":
            for line in re.findall(r"^bothways (.*)", code, re.M):
                assert _cli.main(shlex.split(line)) == 0, line


def test_the_readmes_test_catches_the_bug_and_passes_once_it_is_mended():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    blocks = {file or language: code for language, file, code, _ in BLOCK.findall(readme)}
    faulty_line, mended_line = (line[1:] for line in blocks["diff"].splitlines())
    quoted = re.search(r'fails with "(.*?)"', " ".join(readme.split()))[1]

    def run(source):
        names = {}
        exec(source, names)
        names["test_gibbs"]()

    with pytest.raises(AssertionError, match=re.escape(quoted)) as failure:
        run(blocks["test_gibbs.py"])
    assert failure.value.report.verdict == "disagree"
    run(blocks["test_gibbs.py"].replace(faulty_line, mended_line))


def anchors_of(page):
    """Return the anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_every_public_name_and_flag_is_in_the_reference():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    source = "".join(file.read_text(encoding="utf-8") for file in Path(_cli.__file__).parent.glob("*.py"))
    flags = set(re.findall(r'"(--[a-z-]+)"', source))
    assert [name for name in (*bw.__all__, *flags) if not re.search(rf"`{name}\b", reference)] == []


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda script: script.name)
@pytest.mark.slow
def test_the_research_scripts_reach_agreement(script):
    assert runpy.run_path(str(script))["report"].verdict == "agree"
