"""What a second add does, and searching, removing and exporting pairs."""

import gzip
import json
from unittest import mock

import pytest

import kvstore
import translate
from translate.building import adding, shards
from translate.formats import Pair, read_aligned, read_memory

from .test_tags import SHARED, SOURCE, put_as_released, run_kvstore, table, usable
from .tiny import PAIRS

ROWS = [("1", "A drone.", "Drohn"), ("2", "A queen.", "Weisel"), ("3", "A cell.", "Zelle")]


@pytest.fixture
def add(translator, store):
    return lambda pairs, *tags: translate.add(store, pairs, tags=tags, model=translator.model)


@pytest.fixture
def wordings(translator, store):
    """The targets of a source that similar sentences can reach, with its exact match first."""

    def find(source="A drone."):
        own = {pair.target for pair in translate.search(store, source) if pair.source == source}
        (exact,) = translator.translate([source])
        return [exact, *sorted(own & usable(store) - {exact})] if own else []

    return find


@pytest.fixture
def no_encoding():
    def refuse(model, pairs):
        assert not pairs
        return []

    return lambda: (mock.patch.object(adding, "encode", refuse), mock.patch.object(shards, "encode", refuse))


def test_a_correction_holds_until_it_is_removed_in_any_way(store, add, wordings, tmp_path):
    add([("A drone.", "eins"), ("A drone.", "zwei")])
    assert wordings() == ["zwei", "eins"]
    for target in ("drei", "vier"):
        add([("A drone.", target)])
        assert wordings() == [target]
    run_kvstore("compact", store)
    translate.rebuild(store, tmp_path / "rebuilt")
    assert usable(tmp_path / "rebuilt") == usable(store)
    run_kvstore("delete", store, translate.formats.pair_id("A drone.", "vier"))
    assert wordings() == ["drei"]
    add([("A drone.", "eins")])
    assert wordings() == ["eins"]
    translate.remove(store, ids=[translate.formats.pair_id("A drone.", "eins")])
    translate.remove(store, "drei")
    assert sorted(wordings()) == ["eins", "zwei"]


@pytest.mark.parametrize("kind", ["ids", "no ids", "aligned", "list", "large"])
@pytest.mark.parametrize("same_id", [False, True])
def test_adding_the_same_again_encodes_nothing_and_undoes_nothing(
    store, add, wordings, no_encoding, tmp_path, kind, same_id
):
    def read(folder=tmp_path):
        texts = [row[1:] for row in ROWS]
        if kind == "aligned":
            folder.mkdir(exist_ok=True)
            for name, side in zip("ab", zip(*texts, strict=True), strict=True):
                (folder / name).write_text("\n".join(side))
            return list(read_aligned(folder / "a", folder / "b"))
        if kind == "list":
            return [Pair(translate.formats.pair_id(*pair), *pair) for pair in texts]
        return list(
            table(folder / "m.tsv", *texts, header="en\tde") if kind == "no ids" else table(folder / "m.tsv", *ROWS)
        )

    with mock.patch.object(adding, "SMALLEST_SHARD", 2 if kind == "large" else 256):
        add(read())
        add([Pair(read()[0].id if same_id else "fix", "A drone.", "Drohne")])
        with kvstore.Store.open(store) as opened, no_encoding()[0], no_encoding()[1]:
            before = opened.describe()["generation"]
            outcome = add(read())
            assert (outcome.stored, outcome.unchanged, opened.describe()["generation"]) == (0, 3, before)
            for _ in range(2):
                add(read(tmp_path / "copy"))
    assert wordings() == ["Drohne"]
    translate.remove(store, "Drohne")
    assert wordings() == ["Drohn"]


@pytest.mark.parametrize("header", ["id\ten\tde", "n\ten\tde"], ids=["ids", "no ids"])
def test_a_file_that_is_edited_in_place_has_the_last_word(store, add, wordings, tmp_path, header):
    for target in ("Drohn", "Drohne", "Drohn", "Männchen"):
        add(table(tmp_path / "m.tsv", ("1", "A drone.", target), *ROWS[1:], header=header))
        assert wordings() == [target]
    translate.remove(store, "Männchen")
    assert wordings() == ["Drohn"]
    add(table(tmp_path / "fix.tsv", ("1", "A drone.", "Drohne"), header=header))
    assert wordings() == ["Drohne"]
    translate.remove(store, files=tmp_path / "fix.tsv")
    assert wordings() == ["Drohn"]


def test_renumbering_a_file_corrects_nothing(add, wordings, tmp_path):
    add(table(tmp_path / "m.tsv", *ROWS))
    add([("A drone.", "Drohne")])
    add(table(tmp_path / "m.tsv", *((str(int(id) % 3 + 1), *texts) for id, *texts in ROWS)))
    assert [wordings(source) for _, source, _ in ROWS] == [["Drohne"], ["Weisel"], ["Zelle"]]


def test_a_file_is_recorded_on_a_pair_that_came_from_no_file(store, add, wordings, tmp_path):
    file = list(table(tmp_path / "m.tsv", *ROWS, header="n\ten\tde"))
    for pairs in ([("A drone.", "Drohn")], file, [("A drone.", "Drohne")], file):
        add(pairs)
    assert wordings() == ["Drohne"]
    assert translate.search(store, "A drone.")[0].files == (file[0].origin,)
    translate.remove(store, "Drohne")
    translate.remove(store, files=tmp_path / "m.tsv")
    assert (wordings(), wordings("A queen.")) == (["Drohn"], [])


def test_a_file_that_was_taken_for_a_copy_is_known_afterwards(add, wordings, tmp_path):
    add(table(tmp_path / "m.tsv", *ROWS))
    add([("A drone.", "Drohne")])
    copy = list(table(tmp_path / "copy.tsv", *ROWS))
    add(copy)
    add([("A queen.", "Königin"), ("A cell.", "Wabenzelle")])
    add(copy)
    assert wordings() == ["Drohne"]


def test_recording_a_file_keeps_the_order_of_wordings(store, add, wordings, tmp_path):
    add([("A drone.", target) for target in ("eins", "zwei", "drei")])
    rows = [("A drone.", "zwei"), ("A drone.", "eins"), PAIRS[1]]
    assert add(table(tmp_path / "m.tsv", *rows, header="en\tde")).stored == 0
    assert wordings() == ["drei", "eins", "zwei"]
    assert [len(pair.files) for pair in translate.search(store, "A drone.")] == [1, 1, 0]


@pytest.mark.parametrize("header", ["id\ten\tde", "n\ten\tde", None], ids=["ids", "no ids", "list"])
def test_giving_a_file_to_a_second_tag_undoes_nothing(translator, add, no_encoding, tmp_path, header):
    file = list(table(tmp_path / "m.tsv", *ROWS, header=header)) if header else [row[1:] for row in ROWS]
    add(file, "north")
    add([("A drone.", "Drohne")], "north")
    for counts in ((3, 0), (0, 3)):
        with no_encoding()[0]:
            outcome = add(file, "north", "south")
        assert (outcome.stored, outcome.unchanged) == counts
        assert [translator.translate(["A drone."], tags=tag) for tag in ("north", "south")] == [["Drohne"], ["Drohn"]]


def test_a_unit_with_another_source_takes_its_old_wordings_along(store, add, wordings, tmp_path):
    for row in (("A drone.", "Drohn"), ("A drone.", "Drohne"), ("A drone!", "Drohne!")):
        add(table(tmp_path / "m.tsv", ("1", *row)))
    assert [pair.target for pair in translate.search(store, "A drone")] == ["Drohne!"]


def test_inserting_a_unit_loses_none_of_those_that_move(add, wordings, tmp_path):
    add(table(tmp_path / "m.tsv", *ROWS))
    add(table(tmp_path / "m.tsv", ("1", "A comb.", "Wabe"), *((str(int(id) + 1), *texts) for id, *texts in ROWS)))
    assert [wordings(source) for _, source, _ in ROWS] == [[target] for *_, target in ROWS]


@pytest.mark.parametrize("header", ["id\ten\tde", "n\ten\tde"], ids=["ids", "no ids"])
def test_the_wordings_of_one_add_never_correct_each_other(store, add, wordings, tmp_path, header):
    def file(*targets):
        return table(tmp_path / "m.tsv", *((target, "A drone.", target) for target in targets), header=header)

    for targets in ("a", "ab", "ab", "abc", "dabc"):
        add(file(*targets))
        assert wordings() == [targets[-1], *sorted(targets[:-1])]
    assert len(translate.search(store, "A drone.")) == 4
    add([("A drone.", "fix")])
    add([*file(*"dabc"), ("A drone.", "better")])
    assert wordings() == ["better"]
    add(file("x"), "north")
    add(file("x", "y"), "north", "south")
    assert usable(store, tags="north") == usable(store, tags="south") >= {"x", "y"}
    add([("A cell.", "both")], "north", "south")
    add([("A cell.", "south")], "south")
    add([("A cell.", "both"), ("A cell.", "new"), *PAIRS[:2]], "north", "south")
    assert usable(store, tags="north") >= {"both", "new"}


def test_other_contexts_and_plural_forms_are_not_corrected(store, add, tmp_path):
    def catalogue(name, *entries):
        (tmp_path / name).write_text("\n\n".join(['msgid ""\nmsgstr "Language: de\\n"', *entries]))
        return read_memory(tmp_path / name, "en", "de")

    verb, state = 'msgctxt "verb"\nmsgid "Open"\nmsgstr "{}"', 'msgctxt "state"\nmsgid "Open"\nmsgstr "offen"'
    plural = 'msgid "cell"\nmsgid_plural "cells"\nmsgstr[0] "eine"\nmsgstr[1] "wenige"\nmsgstr[2] "{}"'
    before = usable(store)
    add(catalogue("de.po", verb.format("aufmachen"), state, plural.format("viele")))
    add(catalogue("de.po", verb.format("aufmachen"), state, plural.format("etliche")))
    add(catalogue("fix.po", verb.format("entriegeln")))
    assert usable(store) - before == {"entriegeln", "offen", "eine", "wenige", "etliche"}


def test_a_released_stores_correction_survives_its_file(translator, store, add, no_encoding, tmp_path):
    put_as_released(store, "fix", SOURCE, "besser", [])
    with no_encoding()[0]:
        assert add([Pair(translate.formats.pair_id(*pair), *pair, origin="/memory") for pair in PAIRS]).stored == 0
    assert translator.translate([SOURCE]) == ["besser"]
    (unit,) = table(tmp_path / "m.tsv", ("1", SOURCE, "alt"))
    for id, target in ((unit.id, "alt"), ("fix", "besser")):
        put_as_released(store, id, SOURCE, target, [])
    assert add([unit]).stored == 0 and translator.translate([SOURCE]) == ["besser"]
    assert [pair.target for pair in translate.remove(store, files=[tmp_path / "m.tsv"])] == ["alt"]


def test_search_finds_text_within_the_tags(store, add, knnmt):
    add([("The STRASSE\x1b[2J", "Weg")])
    add([("The STRASSE\x1b[2J", "Die Straße")])
    add([("A road.", "Eine Straße")], "north", "south")
    found = [json.loads(line) for line in knnmt("search", store, "strasse", "--json").stdout.splitlines()]
    assert [(pair["target"], pair["corrected"]) for pair in found] == [("Weg", True), ("Die Straße", False)]
    shown = knnmt("search", store, "STRAẞE", "--tag", "north").stdout
    assert "Eine Straße" in shown and "south" not in shown and "\x1b" not in shown
    assert knnmt("search", store, ".*", "--all-tags").output == "Found 0 pair(s).\n"


def test_remove_takes_only_what_it_is_asked_for(store, add, knnmt, tmp_path):
    before = usable(store)
    add(table(tmp_path / "a.tsv", *(row[1:] for row in ROWS), header="en\tde"))
    add(table(tmp_path / "b.tsv", ROWS[0][1:], header="en\tde"))
    add([Pair("unit", SOURCE, SHARED)], "north")
    for wrong in (["drone"], ["--id", "typo"], ["--file", tmp_path / "c.tsv"], [SOURCE, "--target", "Drohn"]):
        knnmt("remove", store, *wrong, fails="nothing was removed")
    knnmt("remove", store, fails="Say what to remove")
    assert "Weisel" in knnmt("remove", store, "--source", "A queen.", "--dry-run").stdout
    assert usable(store) - before == {"Drohn", "Weisel", "Zelle"}
    (tmp_path / "a.tsv").unlink()
    knnmt("remove", store, "--file", tmp_path / "a.tsv")
    assert usable(store) - before == {"Drohn"}
    knnmt("remove", store, "--file", tmp_path / "b.tsv")
    knnmt("remove", store, SHARED)
    assert usable(store) == before - {SHARED} and usable(store, tags="north") == before
    knnmt("remove", store, "--id", "unit", "--tag", "north")
    assert usable(store, all_tags=True) == before - {SHARED}


def test_an_export_reads_back_to_the_same_pairs(store, add, knnmt, tmp_path):
    def exported(name, *options):
        knnmt("export", store, "-o", tmp_path / name, *options)
        return [(p.source, p.target, p.context, p.tags) for p in read_memory(tmp_path / name, "en", "de")]

    odd = " <b>A</b> &amp; ]]> <g1>x</g1>\r\n\tend ", "\x0bB\x00 \ufffe 😀\u2028 ", "ctx\x01 %41"
    add([(SOURCE, "besser"), Pair("odd\x02", *odd[:2], context=odd[2])])
    add([("A drone.", "Drohn")], "north", "south")
    add([("A drone.", "Drohne")], "south")
    shared = [*((*pair, None, ()) for pair in PAIRS[1:]), (SOURCE, "besser", None, ()), (*odd, ())]
    assert exported("shared.tmx.gz") == shared
    assert gzip.decompress((tmp_path / "shared.tmx.gz").read_bytes()) == knnmt("export", store).stdout_bytes
    assert exported("north.tmx", "--tag", "north") == [("A drone.", "Drohn", None, ())]
    private = [("A drone.", "Drohn", None, ("north",)), ("A drone.", "Drohne", None, ("south",))]
    assert exported("all.tmx", "--all-tags") == shared + private
    knnmt("export", store, "-o", tmp_path / "all.tmx", "--tag", "typo", fails="No stored pair has the tag")
    before = [usable(store, tags=tags) for tags in ([], "north", "south")]
    translate.remove(store, source="A drone.", all_tags=True)
    assert "Stored 3 pair(s); 80 were there" in knnmt("add", store, "--memory", tmp_path / "all.tmx").stderr
    assert [usable(store, tags=tags) for tags in ([], "north", "south")] == before


def test_a_filled_catalogue_is_compressed_as_its_name_says(store, knnmt, tmp_path):
    (tmp_path / "de.po").write_text(f'msgid "{SOURCE}"\nmsgstr ""\n')
    knnmt("translate", store, "-i", tmp_path / "de.po", "-o", tmp_path / "de.po.gz")
    assert SHARED in gzip.decompress((tmp_path / "de.po.gz").read_bytes()).decode()
