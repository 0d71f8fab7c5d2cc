import csv
import io
import json
import subprocess
import sys

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from kvstore_tools.pairs import pairs

from translate.errors import InputError
from translate.formats import read_memory

PAIRS = [("Yes, please", "Ja, bitte"), ('Say "no"', "Sag nein")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", 'Yes, please\tJa, bitte\nSay "no"\tSag nein\n'),
        ("a.TSV", '\ufeffDE-de\tEN_us\r\nJa, bitte\tYes, please\r\n\t\r\nSag nein\t"Say ""no"""\r\n'),
        ("a.tsv", '"Yes, please"\t"Ja, bitte"\n"Say ""no"""\t"Sag nein"\n'),
        ("a.csv", '"Yes, please","Ja, bitte"\n"Say ""no""",Sag nein\n'),
        ("a.csv", 'Yes, please;Ja, bitte\n"Say ""no""";Sag nein\n'),
        ("a.csv", 'My terms;;\n\nID; Source ;Target\n1;Yes, please;Ja, bitte\n;;\n2;"Say ""no""";Sag nein'),
        ("a.csv", 'French,English,German\noui,"Yes, please","Ja, bitte"\nnon,"Say ""no""",Sag nein,\n'),
        ("a.csv", 'en, de\n"Yes, please", "Ja, bitte"\n"Say ""no""", Sag nein\n'),
        ("a.jsonl", "\n\n".join(json.dumps({"Source": s, "target": t}) for s, t in PAIRS)),
        ("a.jsonl", "\n".join(json.dumps({"translation": {"de": t, "en": s}}) for s, t in PAIRS)),
    ],
)
def test_layouts_give_the_same_pairs(read, name, content):
    assert read(name, content) == PAIRS


def test_quotes_in_tsv_are_text(read):
    assert read("a.tsv", '"Go\tGeh\n"Stop"\t"Halt"\nnow"\tjetzt\n') == [
        ('"Go', "Geh"),
        ('"Stop"', '"Halt"'),
        ('now"', "jetzt"),
    ]


cells = st.text('a,;"\t\n\u2028 ', max_size=8).map(lambda text: f"{text}x")


@settings(derandomize=True, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=4, unique=True), st.sampled_from(",;\t"))
def test_what_a_csv_writer_writes_is_read_back(read, rows, separator):
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows([("en", "de"), *rows])
    assert read("a.csv", file.getvalue()) == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", "en\tfr\nyes\toui\n", "languages are en, fr"),
        ("a.tsv", "1\tyes\tja\n", "line 1: .*found 3; add a header"),
        ("a.tsv", "yes\tja\nno\n", "line 2: .*found 1"),
        ("a.csv", "en,de\nyes,ja\nyes, sir,jawohl\n", "line 3: .*found 3"),
        ("a.csv", 'en,de\nyes,"ja\nno,nein\n', "line 2: .*quotes"),
        ("a.tsv", "id\ttarget\n1\tja\n", "fields id, target"),
        ("a.csv", "yes\nno\n", "no columns"),
        ("a.jsonl", '{"en": "yes", "fr": "oui"}', "languages are en, fr"),
        ("a.jsonl", '{"left": "yes", "right": "ja"}', "fields left, right"),
        ("a.jsonl", '{"en": "yes", "de": "ja"}\n{"en": ', "line 2: not valid JSON"),
        ("a.jsonl", '{"en": "\\ud800", "de": "ja"}', "line 1: not valid JSON"),
        ("a.jsonl", '{"en": "yes", "de": ["ja"]}', "'de' must be a string"),
        pytest.param("a.jsonl", "[" * 100_000, "line 1: not valid JSON", id="nested"),
        ("a.docx", "", "Cannot tell the format"),
    ],
)
def test_refusals_name_the_cause(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_ids_are_distinct_across_files_and_stable_within_one(write, monkeypatch):
    def ids(path):
        return [pair.id for pair in read_memory(path, "en", "de")]

    table = "id,en,de\n7,yes,ja\n7,no,nein\n7~2,so,so\n"
    first = ids(write("x/a.csv", table))
    assert len({*first, *ids(write("x/b.csv", table)), *ids(write("y/a.csv", table))}) == 9
    monkeypatch.chdir(write("x/a.csv", table.replace("ja", "").replace("nein", "nie")).parent)
    assert ids("a.csv") == first[1:]


def test_pairs_command(write):
    path = write("a.po", 'msgid "ox\u2028"\nmsgid_plural "oxen"\nmsgstr[0] "Ochse"\nmsgstr[1] "Ochsen"\n')
    result = CliRunner().invoke(pairs, [str(path), "--source-lang", "en", "--target-lang", "de"])
    one, many = map(json.loads, result.stdout.splitlines())
    assert (one["source"], many["target"], result.stderr) == ("ox\u2028", "Ochsen", "Read 2 pairs.\n")
    assert one["unit"] == many["unit"] and one["id"] != many["id"]


def test_reading_files_loads_no_model_library():
    code = "import sys, translate.formats; print({'torch', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def one_row(header):
    """A table whose cells name their columns."""
    return f"{header}\n{header.replace(',', '!,')}!\n"


@pytest.mark.parametrize(
    ("header", "target", "expected"),
    [
        ("ID,English,Indonesian", "id", "Indonesian"),
        ("ID,en,id-ID", "id", "id-ID"),
        ("ID,en,Target", "id", "Target"),
        ("id,en", "id", "id"),
        ("key,en,de,id", "id", "id"),
        ("No.,English,Norwegian", "no", "Norwegian"),
        ("No,en,Target", "no", "Target"),
        ("en,de,no", "no", "no"),
        ("en,pt-PT,pt-BR", "pt-BR", "pt-BR"),
        ("en,pt-PT,pt-BR,pt", "pt", "pt"),
        ("en,zh,zh-Hant", "zh-TW", "zh-Hant"),
        ("en,de_notes,de-DE", "de", "de-DE"),
        ("en,de (notes),de", "de", "de"),
        ("en,de_notes,target", "de", "target"),
        ("en,translation,target", "de", "target"),
        ("en-GB,en-US", "en-GB", "en-GB"),
        ("source_de,target_en", "de", "source_de"),
        ("Source (German),Target (English)", "de", "Source (German)"),
        ("source_id,source_en,de_target", "de", "de_target"),
    ],
)
def test_the_best_named_column_wins(read, header, target, expected):
    assert [text for _, text in read("a.csv", one_row(header), "en", target)] == [f"{expected}!"]


@pytest.mark.parametrize(
    ("header", "target", "message"),
    [
        ("en,pt-BR,pt-PT", "pt", "'pt-BR' and 'pt-PT' fit pt equally"),
        ("en,zh-CN,zh-TW", "zh", "'zh-CN' and 'zh-TW' fit zh equally"),
        ("source,target,target", "de", "'target' and 'target' fit de equally"),
        ("ID,English,German", "id", "'ID' may hold ids"),
        ("No,English,German", "no", "'No' may hold ids"),
        ("No.,English,German", "no", "languages are English, German"),
        ("en,de_notes", "de", "languages are en\\."),
        ("source_de,target_en", "fr", "languages are de, en"),
    ],
)
def test_doubtful_columns_are_refused(read, header, target, message):
    with pytest.raises(InputError, match=message):
        read("a.csv", one_row(header), "en", target)


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_rows_that_state_their_languages(read, name):
    names = ["source_lang", "target_lang", "source", "target"]
    rows = [["en", "de", "yes", "ja"], ["de", "en-GB", "nein", "no"], ["en", "fr", "yes", "oui"]]
    lines = map(",".join, [names, *rows])
    if name == "a.jsonl":
        lines = (json.dumps(dict(zip(names, row, strict=True))) for row in rows)
    content = "\n".join(lines)
    assert read(name, content) == [("yes", "ja"), ("no", "nein")]
    assert read.skipped == {"without both languages": 1}
    with pytest.raises(InputError, match="languages are de, en, en-GB, fr"):
        read(name, content, "en", "es")


def test_rows_above_the_header_are_counted(read):
    assert read("a.tsv", "yes\tja\nno\tnein\n\nsource\ttarget\ncat\tKatze\n") == [("cat", "Katze")]
    assert read.skipped == {"above the header": 2}
