import bz2
import gzip
import json
import lzma
import os
from unittest import mock

import pytest
from click.testing import CliRunner
from kvstore_tools.store import main

import kvstore

from .contents import DIM, assert_holds, fill, sentence


@pytest.fixture
def run(store):
    fill(store, range(6))

    def invoke(command, *arguments, path=store.path, code=0):
        result = CliRunner().invoke(main, [command, str(path), *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.stderr if code and result.stderr else result.stdout

    return invoke


def test_inspect_accounts_for_every_byte(run, store):
    run("delete", "4")
    facts = json.loads(run("inspect", "--json"))
    assert (facts["sentences"], facts["tokens"], facts["dead_share"]) == (5, 11, 5 / 16)
    assert [(bar["from"], bar["to"], bar["sentences"]) for bar in facts["lengths"]] == [(1, 1, 2), (2, 3, 2), (4, 7, 1)]
    assert facts["total_bytes"] == sum(file.stat().st_size for file in store.path.glob("*/**/*") if file.is_file())
    assert "31.2% of their tokens dead" in run("inspect")


def test_get_and_export_print_json_lines(run, tmp_path):
    record = json.loads(run("get", "2", "--keys"))
    assert record["keys"] == sentence(2, 0)["keys"].tolist()
    assert record["text"] == {"source": "word2 of step0"}
    assert [json.loads(line)["id"] for line in run("export", "--tag", "tag1").splitlines()] == ["1", "4"]
    run("export", "-o", tmp_path / "all.jsonl")
    assert (tmp_path / "all.jsonl").read_text() == run("get", *range(6))
    assert "'9'" in run("get", "2", "9", code=1)


def test_delete_is_all_or_nothing(run, store):
    assert "tag 'typo'" in run("delete", "0", "--tag", "typo", code=1)
    assert "id '9'" in run("delete", "0", "9", code=1)
    run("delete", code=2)
    assert len(store) == 6
    run("delete", "0", "--tag", "tag1")
    assert_holds(store, {2: 0, 3: 0, 5: 0})


def test_compact_quantises_once_there_are_enough_keys(run, store):
    run("compact", "--quantizer", "PQ4", code=1)
    fill(store, range(6, 100))
    run("compact", "--quantizer", "PQ4")
    assert store.quantizer.spec == "PQ4"
    assert_holds(store, dict.fromkeys(range(100), 0))


def test_merge_needs_the_same_model(run, store, tmp_path):
    run("index", "lexical")
    for name, metadata in {"same": {"tuned": 1}, "foreign": {"identity": "another"}}.items():
        with kvstore.Store.create(tmp_path / name, DIM, metadata=metadata) as other:
            fill(other, [6])
    assert "another model" in run("merge", tmp_path / "foreign", code=1)
    run("merge", store.path, tmp_path / "same", path=tmp_path / "joined")
    run("merge", tmp_path / "same")
    with kvstore.Store.open(tmp_path / "joined") as joined:
        for merged in (store, joined):
            assert_holds(merged, dict.fromkeys(range(7), 0))
            assert merged.nearest(texts=["word6"]) == [["6"]]


def test_indexes_attach_and_detach(run):
    assert "'typo'" in run("index", "lexical", "--field", "typo", code=1)
    run("index", "lexical")
    run("index", "sentences", "--detach")
    assert run("index") == "lexical --field source\n"


def test_verify_reports_damage_and_fails(run, store):
    assert "is sound" in run("verify")
    next(store.path.glob("segments/*/text/c.0")).unlink()
    assert "Sentences affected: 6" in run("verify", code=1)


def test_a_missing_store_is_one_line(run, tmp_path):
    assert run("inspect", path=tmp_path / "nothing", code=1).startswith("Error: There is no store at")


def test_a_record_is_one_line_for_any_reader(run, store):
    text = {"source": "a\nb\x85c\u2028d\u2029ü"}
    with store.writer() as writer:
        writer.put("breaks", **{**sentence(0, 0), "text": text, "tags": ["breaks"]})
    for output in (run("get", "breaks"), run("export", "--tag", "breaks")):
        assert [json.loads(line)["text"] for line in output.splitlines()] == [text]


def test_an_output_file_is_synced_and_then_its_name(run, tmp_path):
    target, synced = tmp_path / "all.jsonl", []
    with mock.patch("os.fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_ino, target.exists()))):
        run("export", "-o", target)
    assert synced == [(target.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_bad_option_values_are_named(run):
    assert "number of seconds" in run("compact", "--wait", "nan", code=1)
    assert "Unknown quantizer" in run("compact", "--quantizer", "", code=1)


def test_merge_fills_an_empty_folder(run, store, tmp_path):
    (tmp_path / "empty").mkdir()
    run("merge", store.path, path=tmp_path / "empty")
    assert run("export", path=tmp_path / "empty") == run("export")


def test_a_mistyped_tag_leaves_the_output_file_alone(run, tmp_path):
    (tmp_path / "kept").write_text("kept")
    assert "tag 'typo'" in run("export", "--tag", "tag1", "--tag", "typo", "-o", tmp_path / "kept", code=1)
    assert (tmp_path / "kept").read_text() == "kept"


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_output_is_compressed_as_its_name_says(run, tmp_path, suffix, module):
    run("export", "-o", tmp_path / f"all.jsonl.{suffix}")
    assert module.decompress((tmp_path / f"all.jsonl.{suffix}").read_bytes()).decode() == run("export")


def test_output_to_an_open_file_is_appended_to_it(run, tmp_path):
    assert run("export", "-o", "/dev/stdout") == run("export")
    with (tmp_path / "log").open("w") as log:
        print("before", file=log, flush=True)
        run("export", "-o", f"/dev/fd/{log.fileno()}")
        print("after", file=log)
    assert (tmp_path / "log").read_text() == f"before\n{run('export')}after\n"
