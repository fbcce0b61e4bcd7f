"""Network files. Every fixture in tests/data holds the same asymmetric network, so a wrong order shows."""

import gzip
import json
import re

import numpy as np
import pytest

import bothways as bw

from specimens.problems import ASIA, DATA, random_network

GARDEN = bw.load(DATA / "garden.toml")
FILES = sorted(path.name for path in DATA.glob("garden*"))
REFUSALS = {
    "burglary_bnj.xml": "sums to 0.991",
    "oil_influence.xml": "decision",
    "mixed_hugin.net": "continuous",
    "umbrella_dynamic_smile.xdsl": "dynamic",
    "dog_agrum.uai": "uai_order",
    "asia_childfirst.uai": "child must come last",
    "grid3x3_markov.uai": "MARKOV",
    "pedigree1.uai": "sums to",
}


def edited(folder, name, *changes):
    text = (DATA / name).read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (folder / name).write_bytes(text.encode())
    return folder / name


def tables(network):
    return [table.tolist() for table in network.tables.values()]


def test_the_fixture_is_read_by_label():
    assert GARDEN.tables["Lawn"][1, 0].tolist() == [0.7, 0.3]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("form", ["plain", "windows", "gzip"])
def test_every_format_gives_the_same_network(name, form, tmp_path):
    data, path = (DATA / name).read_bytes(), tmp_path / (name + ".gz" * (form == "gzip"))
    forms = {
        "plain": data,
        "windows": b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        "gzip": gzip.compress(data),
    }
    path.write_bytes(forms[form])
    network = bw.load(path)
    assert tables(network) == tables(GARDEN)
    assert network == GARDEN or name.endswith(".uai")


@pytest.mark.parametrize("name", [name for name in FILES if not name.endswith((".uai", ".toml"))])
def test_names_and_states_stay_text(name, tmp_path):
    network = bw.load(edited(tmp_path, name, ("Sky", "Größe"), ("clear", "01"), ("grey", "None")))
    assert network.states["Größe"] == ("01", "None")


def test_other_programs_files(shared):
    for name, expected in json.loads((shared / "formats" / "expected.json").read_text()).items():
        if "refuse" in expected:
            with pytest.raises(bw.BothwaysError, match=REFUSALS[name]):
                bw.load(shared / "formats" / name)
            continue
        network = bw.load(shared / "formats" / name)
        assert (len(network.variables), len(network.graph.edges)) == (
            expected["variables"],
            expected["edges"],
        )
        for variable, marginal in expected["marginals"].items():
            assert bw.solve(network).posterior[variable] == pytest.approx(marginal, abs=1e-9), name


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        (
            "garden_rows.bif",
            "  (grey, low) 0.45, 0.55;\n",
            "",
            "line 18: Lawn: .*Sky=grey, Hose=low is missing",
        ),
        ("garden_rows.bif", "(grey, low)", "(grey, off)", "line 22: Lawn: .* given twice"),
        ("garden_rows.bif", "(grey, low)", "(gray, low)", "line 22: Lawn: .*did you mean 'grey'"),
        ("garden_rows.bif", "0.45, 0.55", "0.45, 0.541", "line 18: Lawn: .*sums to 0.991"),
        ("garden_rows.bif", "[ 3 ]", "[ 999999999999 ]", "line 7: Hose: declares"),
        ("garden_rows.bif", "  (clear, off)", "  property function max;\n  (clear, off)", "noisy-MAX"),
        ("garden_table.bif", "0.55 0.9", "0.55", "line 3: Lawn: .*11 numbers"),
        ("garden_v03.xml", '"nature"', '"decision"', "line 4: Sky: decision"),
        ("garden_v03.xml", "<!ELEMENT BIF ( NETWORK )*>", '<!ENTITY a "aaaa">', "line 2: .*entity"),
        ("garden.net", "node Lawn", "continuous node Lawn", "line 4: Lawn: continuous"),
        ("garden.net", "(0.3 0.7)", "(0.3 x)", "line 5: Sky: .*not a number"),
        (
            "garden.xdsl",
            '<cpt id="Lawn"',
            '<cpt dynamic="plate" id="Lawn"',
            "line 5: Lawn: a dynamic network",
        ),
        ("garden.uai", "BAYES", "MARKOV", "line 1: a MARKOV file"),
        ("garden.uai", "12 0.95", "99999999999 0.95", "line 10: .*the limit is"),
        ("garden.toml", "table.grey.low = [0.45, 0.55]\n", "", "line 11: Lawn: .*Hose=low is missing"),
        ("garden.toml", "parents", "parent", "line 11: Lawn: .*did you mean 'parents'"),
        ("garden.toml", '"network"', '"network"\nformat = 3', "format 3 is newer"),
    ],
)
def test_errors_give_the_file_the_line_and_the_variable(name, old, new, words, tmp_path):
    path = edited(tmp_path, name, (old, new))
    with pytest.raises(bw.BothwaysError, match=f"{re.escape(name)}: .*{words}"):
        bw.load(path)


def test_a_uai_file_that_may_be_agrums_needs_its_order_chosen(tmp_path):
    path = edited(tmp_path, "garden.uai", ("1 0\n3 0 1 2\n1 1\n", "1 0 # a\n3 0 1 2 # c\n1 1 # b\n"))
    with pytest.raises(bw.BothwaysError, match="uai_order"):
        bw.load(path)
    assert tables(bw.load(path, uai_order="standard")) == tables(GARDEN)
    assert bw.load(path, uai_order="agrum").tables["2"][1, 0].tolist() == [0.6, 0.4]


@pytest.mark.parametrize("text", ["2 1 2 2 0", "1\n2 1 2 2 0\n", "2\n1 2\n2 0\n", "2\n1 2 2 0\n"])
def test_uai_evidence_in_either_form(text, tmp_path):
    (tmp_path / "e.evid").write_text(text)
    assert bw.load(DATA / "garden.uai", evidence=tmp_path / "e.evid").evidence == {"1": "2", "2": "0"}


@pytest.mark.parametrize("text", ["2\n1 2 1\n0\n", "2\n0\n1\n1 0\n", "4\n0\n1 1 1\n0\n1 2 1", "3\n0\n0\n0"])
def test_several_cases_of_uai_evidence_are_not_read_as_one(text, tmp_path):
    (tmp_path / "e.evid").write_text(text)
    with pytest.raises(bw.BothwaysError, match=f"e.evid: holds {text[0]} cases"):
        bw.load(DATA / "garden.uai", evidence=tmp_path / "e.evid")


def test_xmlbif_may_lack_its_wrapper(tmp_path):
    assert bw.load(edited(tmp_path, "garden_v03.xml", ('<BIF VERSION="0.3">', ""), ("</BIF>", ""))) == GARDEN


@pytest.mark.parametrize("name", ["garden_rows.bif", "garden_table.bif"])
@pytest.mark.parametrize("comment", ['/* "a" (b) | {c}; */', "// table 1, 0; }\n", "/**/"])
def test_a_bif_comment_may_stand_between_any_two_tokens(name, comment, tmp_path):
    tokens = re.findall(r'//.*\n|(?s:/\*.*?\*/)|property[^;]*;|"[^"]*"|[\w.-]+|\S', (DATA / name).read_text())
    (tmp_path / name).write_text(comment.join(["", *tokens, ""]))
    assert bw.load(tmp_path / name) == GARDEN


@pytest.mark.parametrize(
    "text",
    [
        "at =\n (1, 2);",
        '"see\n table 2";',
        "note\n default values\n type of soil;",
        "style = {\n red\n};",
        "function of time;",
        '"function unknown";',
        "url = http://a/b;",
        "semicolon forgotten",
    ],
)
@pytest.mark.parametrize("place", ["{\n", ";\n"], ids=["first", "last"])
def test_a_bif_property_is_any_text(text, place, tmp_path):
    assert bw.load(edited(tmp_path, "garden_rows.bif", (place, f"{place}property {text}\n"))) == GARDEN


def test_a_gzip_bomb_is_refused(tmp_path):
    (tmp_path / "bomb.bif.gz").write_bytes(gzip.compress(b" " * 2**20) * 4096)
    with pytest.raises(bw.TooLarge, match="128 MiB"):
        bw.load(tmp_path / "bomb.bif.gz")


def test_a_default_row_cannot_fill_an_absurd_table(tmp_path):
    names = [f"p{i}" for i in range(40)]
    declared = "".join(f"variable {name} {{ type discrete [2] {{a, b}}; }}\n" for name in ("x", *names))
    (tmp_path / "wide.bif").write_text(
        f"{declared}probability (x | {', '.join(names)}) {{ default 0.5, 0.5; }}"
    )
    with pytest.raises(bw.TooLarge, match="line 42: x"):
        bw.load(tmp_path / "wide.bif")


@pytest.mark.parametrize("name", FILES)
@pytest.mark.slow
def test_a_mangled_file_gives_a_network_or_a_refusal(name, tmp_path):
    rng, path, refused = np.random.default_rng(0), tmp_path / name, 0
    pieces = re.findall(rb"\w+|\W", (DATA / name).read_bytes())
    strays = [*pieces, b"", b"\xff", b"\0", b"-1", b"nan", b"1e999", b"9" * 30, "²".encode()]
    for _ in range(400):
        mangled = pieces[: rng.integers(1, len(pieces))] if rng.random() < 0.1 else list(pieces)
        for place in rng.integers(len(mangled), size=rng.integers(1, 4)):
            mangled[place] = strays[rng.integers(len(strays))]
        path.write_bytes(b"".join(mangled))
        try:
            assert isinstance(bw.load(path), bw.Network)
        except bw.BothwaysError as error:
            assert str(error).startswith(str(path)) and "\n" not in str(error)
            refused += 1
    assert 100 < refused < 400


@pytest.mark.parametrize("ending", [".toml", ".bif", ".bif.gz"])
@pytest.mark.parametrize("seed", range(5))
def test_saving_round_trips_exactly(ending, seed, tmp_path):
    network = random_network(seed)
    network.save(tmp_path / f"saved{ending}")
    assert bw.load(tmp_path / f"saved{ending}") == network


def test_toml_holds_any_name_and_bif_refuses_what_it_cannot(tmp_path):
    odd = bw.Network(
        {'a "b".c': ["", "x\ny"], "é": ["<5", "1.0"]}, {"é": ['a "b".c']}, {'a "b".c': [1, 0], "é": np.eye(2)}
    )
    odd.save(tmp_path / "odd.toml")
    assert bw.load(tmp_path / "odd.toml") == odd
    with pytest.raises(bw.BothwaysError, match=r"save as \.toml"):
        odd.save(tmp_path / "odd.bif")
    assert not (tmp_path / "odd.bif").exists()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("network", [ASIA, GARDEN, random_network(3)])
def test_pgmpy_reads_our_bif_to_the_same_answers(network, tmp_path):
    reader = pytest.importorskip("pgmpy.readwrite").BIFReader
    from pgmpy.inference import VariableElimination

    network.save(tmp_path / "ours.bif")
    theirs = VariableElimination(reader(str(tmp_path / "ours.bif")).get_model())
    for name in set(network.variables) - set(network.evidence):
        factor = theirs.query([name], dict(network.evidence), show_progress=False)
        marginal = dict(zip(factor.state_names[name], factor.values, strict=True))
        assert marginal == pytest.approx(bw.solve(network).posterior[name], abs=1e-12)
