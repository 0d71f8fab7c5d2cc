import importlib.util
import json
import subprocess
import sys

import pytest
import transformers

from .tiny import EXAMPLES, PAIRS, UNSEEN

KNNMT = [sys.executable, "-c", "from kvstore_tools.knnmt import main; main()"]
TEST_SET = "--source", EXAMPLES / "unseen.en", "--target", EXAMPLES / "unseen.de"


def test_help_and_pairs_load_no_heavy_library(tmp_path):
    (tmp_path / "m.tsv").write_text("Hive\tBeute\n")
    script = (
        "import sys; from kvstore_tools.knnmt import main\n"
        "for line in ('build --help', 'pairs m.tsv --source-lang en --target-lang de'):\n"
        "    main(line.split(), standalone_mode=False)\n"
        "assert not {'torch', 'transformers', 'numba', 'faiss'} & set(sys.modules)"
    )
    assert (
        b'"Beute"'
        in subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True).stdout
    )


def test_translate_gives_a_line_for_each_line(knnmt, store, tmp_path):
    (tmp_path / "m.jsonl").write_text(json.dumps({"source": "Two lines", "target": "Zwei\nZeilen"}))
    knnmt("add", store, "--memory", tmp_path / "m.jsonl")
    (tmp_path / "in").write_bytes(f"\ufeff{PAIRS[0][0]}\r\n\r\nTwo lines\r\n{PAIRS[1][0]}".encode())
    knnmt("translate", store, "-i", tmp_path / "in", "-o", tmp_path / "in")
    assert (tmp_path / "in").read_bytes().decode() == f"{PAIRS[0][1]}\n\nZwei Zeilen\n{PAIRS[1][1]}\n"


def test_a_pipe_is_answered_line_by_line_and_sees_additions(knnmt, store, tmp_path):
    (tmp_path / "m.tsv").write_text(f"{PAIRS[0][0]}\tNeu.\n")
    with subprocess.Popen(
        [*KNNMT, "translate", store], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as child:
        for expected in (PAIRS[0][1], "Neu."):
            child.stdin.write(f"{PAIRS[0][0]}\n".encode())
            assert child.stdout.readline().decode() == expected + "\n"
            knnmt("add", store, "--memory", tmp_path / "m.tsv")
    assert child.returncode == 0


def test_translate_fills_a_catalogue(knnmt, store, tmp_path):
    head = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n\nmsgid "Done"\nmsgstr "Fertig"\n\n'
    (tmp_path / "de.po").write_text(f'{head}msgid "This hive has %d frames."\nmsgstr ""\n')
    filled = knnmt("translate", store, "-i", tmp_path / "de.po").stdout
    assert (
        filled.startswith(head)
        and "# subset-knn: " in filled
        and "#, fuzzy" in filled
        and 'msgstr "Diese Beute hat %d Rähmchen."' in filled
    )


def test_json_has_each_lines_result_and_strict_fails_on_a_flag(knnmt, store, tmp_path):
    (tmp_path / "in").write_text(f"{PAIRS[0][0]}\n\nHives\n")
    run = knnmt("translate", store, "-i", tmp_path / "in", "--json", "--weight", 0)
    assert "length: line 1, line 3" in run.stderr and len(run.stdout.splitlines()) == 3
    knnmt(
        "translate", store, "-i", tmp_path / "in", "-o", tmp_path / "out", "--strict", "--weight", 0, fails="2 flagged"
    )
    assert len((tmp_path / "out").read_text().splitlines()) == 3
    (tmp_path / "in").write_text(PAIRS[0][0])
    line = json.loads(knnmt("translate", store, "-i", tmp_path / "in", "--json", "--strict").stdout)
    assert line.pop("nearest")["target"] == line["text"]
    assert line == {"text": PAIRS[0][1], "origin": "exact", "match": 100, "confidence": 1, "flags": []}


def test_input_that_would_be_corrupted_is_refused(knnmt, store, tmp_path):
    (tmp_path / "en.YAML").write_text("title: Hives")
    knnmt("translate", store, "-i", tmp_path / "en.YAML", "-o", tmp_path / "out", fails="yaml2po")
    assert not (tmp_path / "out").exists()


def test_evaluate_reports_both_systems(knnmt, store):
    stored = "--source", EXAMPLES / "memory.en", "--target", EXAMPLES / "memory.de"
    report = json.loads(knnmt("evaluate", store, *stored, "--json", "--beam", 1).stdout)
    assert report["knn"]["bleu"] == pytest.approx(100) and report["base"]["bleu"] < 5
    assert report["stored_sources"] == len(PAIRS) and "tok:13a" in report["knn"]["signature"]
    assert "0 of 10 test sources" in knnmt("evaluate", store, *TEST_SET, "--preset", "paper", "--fast").stdout


def test_explain_shows_text_as_text(knnmt, store, tmp_path):
    hostile = "[bold]<script>alert(1)</script> hive"
    (tmp_path / "m.tsv").write_text(f"{hostile}\t{hostile} Beute\n")
    knnmt("add", store, "--memory", tmp_path / "m.tsv")
    assert "[bold]<script>" in knnmt("explain", store, hostile + "s").stdout
    report = json.loads(knnmt("explain", store, hostile + "s", "--json", "--html", tmp_path / "e.html").stdout)
    page = (tmp_path / "e.html").read_text("utf-8")
    assert report["sentences"][0]["pairs"][0]["source"] == hostile
    assert "<script" not in page and "&lt;script&gt;" in page


def test_tune_and_rebuild(knnmt, store, tmp_path):
    assert json.loads(knnmt("tune", store, *TEST_SET, "--json").stdout)["settings"]["k"] in (16, 32)
    assert "holds 80 sentences" in knnmt("rebuild", store, tmp_path / "new", "--raw").stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"--target": "short"}, "has 2 lines but"),
        ({"--target": "latin"}, "not UTF-8"),
        ({"--source": "missing"}, "No such file"),
        ({"--source": "blank"}, "no usable pairs"),
        ({"--model": "bert"}, "supported types"),
        ({"--model": "short"}, "Cannot load"),
        ({"--quantizer": "PQ7"}, "divisor"),
        ({"--prompt": "Translate:"}, "{source}"),
        ({"--target-lang": "no such"}, "language tag"),
        ({"--device": "abacus"}, "not available"),
        ({"--scheduler": "nonsense://"}, "Cannot reach"),
    ],
)
def test_a_bad_build_leaves_nothing(knnmt, checkpoints, tmp_path, monkeypatch, change, message):
    monkeypatch.chdir(tmp_path)
    for name, data in {
        "en": b"a\nb\n",
        "de": b"x\ny\n",
        "short": b"x\n",
        "latin": b"x\n\xe4\n",
        "blank": b"\n\n",
    }.items():
        (tmp_path / name).write_bytes(data)
    transformers.BertConfig().save_pretrained("bert")
    before = set(tmp_path.iterdir())
    options = {
        "--model": checkpoints("t5"),
        "--source": "en",
        "--target": "de",
        "--source-lang": "en",
        "--target-lang": "de",
    }
    knnmt("build", "s", *(f"{name}={value}" for name, value in (options | change).items()), fails=message)
    assert set(tmp_path.iterdir()) == before


def test_failures_leave_a_store_and_an_output_file_alone(knnmt, store, checkpoints, tmp_path):
    languages = "--source-lang", "en", "--target-lang", "de"
    knnmt("build", store, "--model", checkpoints("t5"), *TEST_SET, *languages, fails="already exists")
    knnmt("add", store, *TEST_SET, "--target-lang", "fr", fails="translates en to de")
    (tmp_path / "bad.tmx").write_text("<tmx><body>")
    knnmt("add", store, *TEST_SET, "--memory", tmp_path / "bad.tmx", fails="bad.tmx")
    assert "0 of 10" in knnmt("evaluate", store, *TEST_SET, "--beam", 1).stdout
    (tmp_path / "in").write_bytes(UNSEEN[0].encode() + b"\n\xff\n")
    (tmp_path / "out").write_text("earlier")
    knnmt("translate", store, "-i", tmp_path / "in", "-o", tmp_path / "out", fails="line 2")
    knnmt("translate", tmp_path / "nowhere", "-i", tmp_path / "in", fails="nowhere")
    assert (tmp_path / "out").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.tmx", "in", "out", "store"]


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")
def test_a_command_that_loaded_triton_ends_in_silence():
    script = "from kvstore_tools.options import prepare_process; prepare_process(); import triton"
    assert subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stderr == b""
