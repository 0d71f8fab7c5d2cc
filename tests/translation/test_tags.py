"""Untagged pairs are shared, and tagged ones private."""

import re
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from kvstore_tools.store import main as kvstore_command

import kvstore
import translate
from translate.formats import read_memory
from translate.metadata import Metadata
from translate.retrieval.scope import Scope
from translate.settings import Settings

from .conftest import LANGUAGES
from .tiny import PAIRS, UNSEEN

SOURCE, SHARED = PAIRS[0]


def usable(path, **settings):
    """The targets that a call can reach. Subsets and full search must agree on them."""
    with kvstore.Store.open(path) as store, store.snapshot() as view:
        scope, vector = Scope(view, Settings.resolve(None, **settings)), next(iter(view)).vector
        (ids,) = scope.nearest(vectors=vector[None], texts=[SOURCE], n=len(view))
        hits = scope.search(np.zeros((1, 1, view.dim)), view.tokens)
        assert len(ids) == len(set(ids)) and set(ids) == set(hits.sentence_ids[0][0]) - {None}
        return {entry.text["target"] for entry in view.entries(ids)}


def table(path, *rows, header="id\ten\tde"):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in [header, *map("\t".join, rows)]), "utf-8")
    return read_memory(path, "en", "de")


def run_kvstore(*arguments):
    result = CliRunner().invoke(kvstore_command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def test_tags_rank_in_their_order_before_the_shared_pairs(translator, store):
    for tag in ("north", "south"):
        translate.add(store, [(SOURCE, tag), (f"Only {tag}.", f"nur {tag}")], tags=[tag], model=translator.model)
    rest = {target for _, target in PAIRS[1:]}
    for settings, wording, private in [
        ({}, SHARED, set()),
        ({"tags": "north"}, "north", {"nur north"}),
        ({"tags": ["south", "north"]}, "south", {"nur north", "nur south"}),
        ({"tags": ["north", "south"]}, "north", {"nur north", "nur south"}),
        ({"all_tags": True}, "south", {SHARED, "north", "nur north", "nur south"}),
    ]:
        assert translator.translate([SOURCE, PAIRS[1][0]], **settings) == [wording, PAIRS[1][1]]
        assert usable(store, **settings) == rest | private | {wording}
    assert translate.evaluate(translator, ["Only north."], ["nur north"], tags="south")["stored_sources"] == 0
    for retrieval in ("hybrid", "full"):
        assert "north" not in str(translate.explain(translator, "Only.", tags="south", retrieval=retrieval, weight=1))
    with pytest.raises(translate.InputError, match="No stored pair has the tag 'west'") as refusal:
        translator.translate([SOURCE], tags="west")
    assert "north" not in str(refusal.value)


@pytest.mark.parametrize("settings", [{"tags": [""]}, {"tags": [3]}, {"tags": ["north"], "all_tags": True}])
def test_bad_tags_are_refused(translator, settings):
    with pytest.raises(translate.InputError, match="tag"):
        translator.translate([SOURCE], **settings)


def test_the_pairs_left_out_are_counted_once(translator, store, caplog, knnmt, tmp_path):
    for number in range(3):
        translate.add(
            store, [(f"Hive {number}.", "Beute."), ("A drone.", "Drohn.")], tags="north", model=translator.model
        )
        translator.translate([SOURCE])
    assert [record.message[:25] for record in caplog.records] == ["Left out 2 tagged pair(s)"]
    (text := tmp_path / "text").write_text("A drone.\n")
    assert knnmt("translate", store, "-i", text).stderr.count("Left out 4 tagged") == 1
    assert knnmt("translate", store, "-i", text, "--all-tags").stdout == "Drohn.\n"


def test_a_store_of_tagged_pairs_needs_a_tag_but_is_fitted(checkpoints, tmp_path):
    translate.build(tmp_path / "s", PAIRS[:8], model=checkpoints("t5"), tags=["north"], **LANGUAGES)
    translate.add(tmp_path / "s", PAIRS[8:16], tags=["north"])
    with translate.Translator.open(tmp_path / "s") as translator:
        assert Metadata.read(translator.store).calibration.sentences == 16
        with pytest.raises(translate.InputError, match=r"no shared pairs.*16 tagged.*--all-tags"):
            translator.translate([SOURCE])
        assert translator.translate([SOURCE], weight=0) != [SHARED] == translator.translate([SOURCE], tags="north")
        assert translate.tune(translator)["tokens"] > 0


def test_nothing_done_under_one_tag_changes_what_others_get(translator, store, tmp_path):
    def seen():
        reports = [translate.explain(translator, UNSEEN[0], n=8, pairs=8, tags=tags) for tags in ([], ["north"])]
        shown = re.sub(r"'tags': \[.*?\]", "", str(reports))  # A pair that was added under both lists both.
        return shown, usable(store), usable(store, tags="north"), translator.store.metadata

    def add(pairs, *tags):
        translate.add(store, pairs, tags=tags, model=translator.model)

    add(table(tmp_path / "memory.tsv", ("1", "A drone.", "Drohn"), ("2", SOURCE, "north")), "north")
    add([("A queen.", "Königin"), ("A queen.", "Weisel")], "north", "south")
    before = seen()
    add(table(tmp_path / "memory.tsv", ("1", "A drone.", "Drohne"), ("2", "Another.", "Andere")), "south")
    add([*PAIRS, ("A queen.", "Mutter"), *((f"{UNSEEN[0][:n]} {n}", "Viele") for n in range(99))], "south")
    assert seen() == before
    assert translator.translate(["A queen."], tags="south") == ["Mutter"]
    translate.remove(store, "Königin", tags="south")
    translate.remove(store, files=[tmp_path / "memory.tsv"], tags="south")
    run_kvstore("delete", store, "--tag", "south")
    run_kvstore("compact", store)
    assert seen() == before and translator.store.tags() == ["north"]
    assert translator.translate(["A queen."], tags="north") == ["Weisel"]


def put_as_released(path, id, like, target, tags):
    """Release 0.1.0 named pairs without their tags."""
    with kvstore.Store.open(path) as store, store.writer() as writer:
        old = store.get(store.match("source", [like])[0][0])
        writer.put(id, old.keys, old.values, old.vector, tags, {"source": like, "target": target})


def test_merging_keeps_every_tags_pairs(store, tmp_path):
    other = shutil.copytree(store, tmp_path / "other")
    for path, tag in ((store, "north"), (other, "south")):
        translate.add(path, [("A drone.", "Drohn")], tags=[tag])
        put_as_released(path, "same", PAIRS[1][0], "gleich", [tag])
        put_as_released(path, "file#1", PAIRS[2][0], tag, [tag])
    put_as_released(other, translate.formats.pair_id(*PAIRS[0]), *PAIRS[0], ["south"])
    before = [usable(store), usable(store, tags="north")], usable(other, tags="south")
    run_kvstore("merge", store, other)
    assert ([usable(store), usable(store, tags="north")], usable(store, tags="south")) == before


def test_merging_a_backup_keeps_the_corrections_since(translator, store, tmp_path):
    translate.add(store, table(tmp_path / "m.tsv", ("1", "A drone.", "Drohn")), model=translator.model)
    translator.store.backup(tmp_path / "backup")
    translate.add(store, table(tmp_path / "m.tsv", ("1", "A drone.", "Drohne")), model=translator.model)
    before = usable(store)
    run_kvstore("merge", tmp_path / "new", store, tmp_path / "backup", tmp_path / "backup")
    with kvstore.Store.open(store) as opened, kvstore.Store.open(tmp_path / "backup") as backup:
        opened.merge(backup)
    assert usable(store) == usable(tmp_path / "new") == before


def test_adding_takes_no_pair_from_the_tags_of_a_released_store(translator, store):
    put_as_released(store, "unit", SOURCE, "both", ["north", "south"])
    translate.add(store, [translate.formats.Pair("unit", SOURCE, "shared")], model=translator.model)
    translate.add(store, [translate.formats.Pair("unit", SOURCE, "south")], tags="south", model=translator.model)
    found = [translator.translate([SOURCE], tags=tags)[0] for tags in ([], "north", "south")]
    assert found == ["shared", "both", "south"]
