import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from lxml import etree

from translate.errors import InputError
from translate.formats import fill, read_memory

from .conftest import translating, without_notes

MARK = 'state="needs-review-translation" state-qualifier="mt-suggestion"'


def xliff1(body, languages='source-language="en-US" target-language="de"'):
    root = "<xliff xmlns='urn:oasis:names:tc:xliff:document:1.2'   version='1.2'>"
    return f"{root}<!-- <target/> ü -->\n<file {languages}><body>{body}</body></file></xliff>\n"


def xliff2(body, languages='srcLang="en" trgLang="de"'):
    return f'<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" {languages}><file>{body}</file></xliff>'


def unit(content, attributes=""):
    return f'<trans-unit id="1"{attributes}>{content}</trans-unit>'


def marks(*texts):
    return " ".join(f'<mrk mtype="seg" mid="{mid}">{text}</mrk>' for mid, text in enumerate(texts))


SEGMENTED = f"<source>a. b.</source><seg-source>{marks('a.', 'b.')}</seg-source>"


translate = translating(lambda text: text.replace("a", "Ä").replace("b", "B"))


def test_reading_version_1(read):
    body = [
        unit('<source><g id="9">a</g><x id="4"/></source><target><x id="4"/><g id="9">b</g></target>'),
        unit("<source>c</source><alt-trans><target>d</target></alt-trans>"),
        unit('<source>e</source><target state="needs-translation">e</target>'),
        unit(f"<source>f</source><target {MARK}>g</target>"),
    ]
    assert read("a.xlf", xliff1("".join(body))) == [("<g1>a</g1><x2/>", "<x2/><g1>b</g1>")]
    assert read.skipped == {"untranslated": 2, "machine-translated and not reviewed": 1}


def test_segments_share_their_unit(write):
    path = write("a.sdlxliff", xliff1(unit(f"{SEGMENTED}<target>{marks('A.', 'B.')}</target>")))
    first, second = read_memory(path, "de", "en")
    assert [(pair.source, pair.target) for pair in (first, second)] == [("A.", "a."), ("B.", "b.")]
    assert first.unit == second.unit and first.unit.endswith("#1") and first.id != second.id


def test_reading_version_2(read):
    first = '<source>a<ph id="1" equiv="%s"/></source><target><ph id="1"/>b<cp hex="7"/></target>'
    second = '<source><sc id="2"/>c<ec startRef="2"/></source><target>d</target>'
    body = f'<unit id="u"><segment>{first}</segment><ignorable/><segment>{second}</segment></unit>'
    assert read("a.xliff", xliff2(body)) == [("a%s", "%sb\a"), ("<g1>c</g1>", "d")]


def test_other_languages_are_named(read, write):
    content = xliff1(unit("<source>a</source>"))
    with pytest.raises(InputError, match="languages are de, en-US"):
        read("a.xlf", content, "en", "fr")
    with pytest.raises(InputError, match="languages are en-US to de"):
        fill(write("a.xlf", content), "de", "en", translate)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("\r\n <source>a</source><note/>", f"\r\n <source>a</source>\r\n <target {MARK}>Ä</target><note/>"),
        ("<source>a</source><target state='new' x='>' />", f"<source>a</source><target x='>' {MARK}>Ä</target>"),
        ("<source>a</source><target state='new'>a</target>", f"<source>a</source><target {MARK}>Ä</target>"),
        (SEGMENTED, f"{SEGMENTED}<target {MARK}>{marks('Ä.', 'B.')}</target>"),
        (
            f"{SEGMENTED}<target>{marks('mine', '')}</target>",
            f"{SEGMENTED}<target {MARK}>{marks('mine', 'B.')}</target>",
        ),
        (
            "<source>&lt;i>a<ph id='1'>&lt;i></ph>&amp;</source>",
            f"<source>&lt;i>a<ph id='1'>&lt;i></ph>&amp;</source>"
            f"<target {MARK}>&lt;i&gt;Ä<ph id='1'>&lt;i></ph>&amp;</target>",
        ),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_filling_version_1(write, before, after, encoding):
    others = (
        unit("<source>a</source><target><![CDATA[done]]></target>")
        + unit("<source><x id='1'/></source>")
        + unit("<source>a</source>", ' translate="no"')
        + f'<group translate="no">{unit("<source>a</source>")}</group>'
    )
    path = write("a.xlf", xliff1(unit(before) + others), encoding)
    filled, count = fill(path, "en", "de", translate)
    assert (without_notes(filled.decode(encoding)).encode(encoding), count) == (
        xliff1(unit(after) + others).encode(encoding),
        1,
    )
    assert filled[:8] == path.read_bytes()[:8]


def test_filling_version_2(write, read):
    source = '<source>a <pc id="1">b</pc></source>'
    path = write("a.xlf", xliff2(f'<unit><segment state="initial">{source}</segment></unit>', 'srcLang="en"'))
    filled, count = fill(path, "en", "de", translate)
    start = '<segment state="translated" subState="subset-knn:needs-review">'
    assert without_notes(filled.decode()) == xliff2(
        f'<unit>{start}{source}<target>Ä <pc id="1">B</pc></target></segment></unit>'
    )
    assert (count, read("b.xlf", filled)) == (1, [])


def test_filling_asks_for_the_text_that_reading_gives(write, read):
    source = '<source>a <bpt id="1">{\\b </bpt>b<ept id="1">}</ept> <x id="2" equiv-text="{n}"/></source>'
    fill(write("a.xlf", xliff1(unit(source))), "en", "de", translate)
    assert (
        [translate.asked[0].text]
        == [read("b.xlf", xliff1(unit(f"{source}<target>c</target>")))[0][0]]
        == ["a <g1>b</g1> {n}"]
    )


PIECES = ["<g1>", "</g1>", "<g2>", "</g2>", "<x3/>", "</target>", "<b>", "&", "]]>", "\x01", "word"]


@settings(derandomize=True, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_any_output_gives_a_target_with_exactly_the_codes_of_the_source(write, output):
    path = write("a.xlf", xliff1(unit('<source><g id="a">a <g id="b">b</g></g><x id="c"/></source>')))
    target = etree.fromstring(fill(path, "en", "de", translating(lambda _: output))[0]).find(".//{*}target")
    assert sorted(code.get("id") for code in target.iterdescendants()) == ["a", "b", "c"]
    assert "".join(target.itertext()).count("word") == output.count("word")


@pytest.mark.parametrize(
    ("deleted", "added"),
    [
        ('mtype="x-sdl-deleted"', 'mtype="x-sdl-added"'),
        ('xmlns:mq="MQXliff" mtype="x-mq-tc" mq:tctype="del"', 'xmlns:mq="MQXliff" mtype="x-mq-tc" mq:tctype="ins"'),
    ],
)
def test_tracked_changes_are_read_as_accepted(read, deleted, added):
    old = f'<mrk {deleted}>old<x id="1"/></mrk>'
    body = unit(f"<source>a</source><target>b {old}<mrk {added}>new</mrk>.</target>")
    assert read("a.xlf", xliff1(body + unit(f"<source>c</source><target>{old}</target>"))) == [("a", "b new.")]
    assert read.skipped == {"untranslated": 1}


@pytest.mark.parametrize(
    ("state", "approved", "reason"),
    [
        ('state="new"', "no", "untranslated"),
        ('state="needs-translation"', "no", "untranslated"),
        ('state-qualifier="fuzzy-match"', "no", "fuzzy"),
        ('state="needs-review-translation" state-qualifier="tm-suggestion"', "no", "fuzzy"),
        ('state-qualifier="leveraged-mt"', "no", "machine-translated and not reviewed"),
        ('state="translated" state-qualifier="rejected-inaccurate"', "no", "rejected"),
        ('state="final" state-qualifier="fuzzy-match"', "no", None),
        ('state-qualifier="fuzzy-match"', "yes", None),
        ('state-qualifier="exact-match"', "no", "unconfirmed"),
        ('state-qualifier="exact-match"', "", None),
    ],
)
def test_unconfirmed_targets_are_skipped_and_counted(read, state, approved, reason):
    content = xliff1(unit(f"<source>a</source><target {state}>b</target>", f' approved="{approved}"'))
    assert (read("a.xlf", content), read.skipped) == (([], {reason: 1}) if reason else ([("a", "b")], {}))
