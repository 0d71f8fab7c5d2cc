import gzip

import pytest

from translate.errors import InputError


def tmx(*units, doctype="", attribute="xml:lang"):
    body = "".join(
        "<tu>" + "".join(f'<tuv {attribute}="{tag}"><seg>{text}</seg></tuv>' for tag, text in unit.items()) + "</tu>"
        for unit in units
    )
    return f'{doctype}<tmx version="1.4"><header/><body>{body}</body></tmx>'


def test_versions_encodings_and_compression(read):
    unit = {"EN-US": "Size", "de_DE": "Größe"}
    assert read("a.tmx", tmx(unit, attribute="lang"), encoding="utf-16") == [("Size", "Größe")]
    assert read("a.tmx.gz", gzip.compress(tmx(unit).encode()), "de", "en") == [("Größe", "Size")]


@pytest.mark.parametrize(
    ("wanted", "tags", "chosen"),
    [
        ("pt", "pt-BR pt", "pt"),
        ("pt-BR", "pt pt-PT pt-br", "pt-br"),
        ("pt-BR", "pt-PT pt", "pt"),
        ("zh-Hant", "zh-CN zh-TW", "zh-TW"),
        ("de", "fr deu", "deu"),
        ("en-GB", "en-GB", "en-GB"),
    ],
)
def test_the_nearest_language_tag_wins(read, wanted, tags, chosen):
    unit = {tag: tag for tag in tags.split()} | {"en-US": "source"}
    assert read("a.tmx", tmx(unit), "en", wanted) == [("source", chosen)]


def test_incomplete_units_are_counted(read):
    units = [{"en": "a", "de": "b"}, {"en": "a", "fr": "b"}, {"en": "a", "de": "<ph>%s</ph> "}]
    assert read("a.tmx", tmx(*units)) == [("a", "b")]
    assert read.skipped == {"without both languages": 1, "untranslated": 1}


def test_inline_codes_become_tags_that_agree_across_the_pair(read):
    bold = '<bpt i="1">&lt;b></bpt>{}<ept i="1">&lt;/b></ept>'
    rtf = '<bpt i="2">{{\\i </bpt>{}<ept i="2">}}</ept>'
    source = f'{bold.format("red")} {rtf.format("car")} <ph x="5">\\tab</ph><hi>now</hi><!-- c -->!'
    target = f'<ph x="5">\\tab</ph>{rtf.format("Auto")} {bold.format("rot")}'
    assert read("a.tmx", tmx({"en": source, "de": target})) == [
        ("<b>red</b> <g2>car</g2> <x3/>now!", "<x3/><g2>Auto</g2> <b>rot</b>")
    ]


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (tmx({"en": "a", "fr-CA": "b"}), "languages are en, fr-CA"),
        (tmx({"en": "a", "de": "b"})[:-9], "not well-formed"),
        (tmx({"en": "a&nbsp;", "de": "b"}, doctype='<!DOCTYPE tmx SYSTEM "tmx14.dtd">'), "nbsp"),
        (tmx({"en": "&e9;", "de": "b"}, doctype=f'<!DOCTYPE tmx [<!ENTITY e0 "ha">{LAUGHS}]>'), "limit"),
        (tmx({"en": "<hi>" * 300 + "</hi>" * 300, "de": "b"}), "256 deep"),
        ("<html/>", "not TMX"),
        ("", "not well-formed"),
    ],
    ids=["languages", "truncated", "entity", "expansion", "depth", "root", "empty"],
)
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read("a.tmx", content)


def test_external_entities_are_not_read(read, write):
    doctype = f'<!DOCTYPE tmx [<!ENTITY other SYSTEM "{write("other.txt", "text").as_uri()}">]>'
    with pytest.raises(InputError, match="'other' not defined"):
        read("a.tmx", tmx({"en": "a &other;", "de": "b"}, doctype=doctype))
