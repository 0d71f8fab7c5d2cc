import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest
from libretranslatepy import LibreTranslateAPI

import kvstore
import translate
from tests.support.serving import Client
from tests.translation import tiny
from translate.building import upkeep
from translate.formats import translate_html
from translate.server import scribe
from translate.server.keys import Customer, Keys
from translate.server.service import Service
from translate.text.patterns import syntax_of

from .conftest import running, until

(SOURCE, TARGET), NEW = tiny.PAIRS[0], tiny.UNSEEN[0]
FORM = urlencode({"q": SOURCE, "source": "en", "target": "de"})


def raw(client, body, kind="application/json", route="/translate"):
    client.connection.request("POST", route, body, {"content-type": kind})
    return client.reply()


def test_translations_equal_the_librarys_and_carry_their_verdicts(client, served):
    texts, page = [SOURCE, NEW, ""], f"<p>{SOURCE}</p><script>let a</script>"
    with translate.Translator.open(served, device="cpu") as translator:
        results, html = translator.results(texts), translate_html(page, translator.results, "de")
    answer = client.ok("/translate", q=texts)
    assert answer.keys() == {"translatedText", "segments"}
    assert answer["translatedText"] == [result.text for result in results]
    verdicts = [(s["origin"], s["match"], s["confidence"], tuple(s["flags"])) for s in answer["segments"]]
    assert verdicts == [(r.origin, r.match, r.confidence, r.flags) for r in results]
    assert client.translate(page, format="html") == html == f"<p>{TARGET}</p><script>let a</script>"
    assert client.translate([]) == []
    assert client.translate(f"<![x[ ]]>{SOURCE}<![ >", format="html") == f"<![x[ ]]>{TARGET}<![ >"


def test_weblates_markers_are_placeholders(client):
    (sentence,) = client.ok("/explain", q="Copy [X5X] to [X30X].")["sentences"]
    assert "[X30X]" in sentence["translation"] or "placeholders" in sentence["flags"]
    assert syntax_of().placeholders(sentence["source"]) == ["[X5X]", "[X30X]"]


def test_libretranslates_own_client(port):
    api = LibreTranslateAPI(f"http://127.0.0.1:{port}")
    assert api.translate(SOURCE, "en", "de") == api.translate(SOURCE, "en-GB", "de_DE") == TARGET
    assert api.languages() == [
        {"code": "en", "name": "English", "targets": ["de"]},
        {"code": "de", "name": "German", "targets": []},
    ]
    assert [api.detect(text)[0]["language"] for text in (SOURCE, TARGET)] == ["en", "de"]


def test_auto_and_alternatives_take_the_shape_of_q(client):
    client.ok("/pairs/add", pairs=[{"q": "Go on.", "s": wording} for wording in ("Weiter.", "Fahre fort.")])
    one, many = (client.ok("/translate", q=q, source="auto", alternatives=1) for q in ("Go on.", ["Go on."]))
    assert {one["translatedText"], *one["alternatives"]} == {"Weiter.", "Fahre fort."}
    assert one["detectedLanguage"] == {"language": "en", "confidence": 100}
    assert all(many[name] == [one[name]] for name in ("translatedText", "alternatives", "detectedLanguage"))


def test_values_come_as_json_a_form_or_a_query(client):
    fields = {"q": SOURCE, "source": "en", "target": "de"}
    parts = "".join(f'--b\r\nContent-Disposition: form-data; name="{k}"\r\n\r\n{v}\r\n' for k, v in fields.items())
    replies = [
        raw(client, f"{parts}--b--\r\n".encode(), "multipart/form-data; boundary=b"),
        raw(client, json.dumps(fields).encode("utf-8-sig"), "application/x-www-form-urlencoded"),
        raw(client, b"", route=f"/translate?{FORM}"),
    ]
    assert [answer.get("translatedText") for _, answer in replies] == [TARGET] * 3


@pytest.mark.parametrize(
    ("body", "kind", "status", "cause"),
    [
        (b'{"q": "a', "application/json", 400, "not JSON"),
        (b'{"q": "\\ud800"}', "application/json", 400, "not JSON"),
        (b"[" * 5000, "application/json", 400, "not JSON"),
        (b"[]", "application/json", 400, "JSON object"),
        (b"q=%FF", "text/plain", 400, "UTF-8"),
        (b"junk", "multipart/form-data; boundary=b", 400, "multipart"),
        (b"source=en&target=de", "text/plain", 400, "q: Field required"),
        (b"q=a&source=en&target=fr", "text/plain", 400, "translates en to de"),
        (b"q=a&source=auto&target=fr", "text/plain", 400, "translates en to de"),
        (FORM + "&format=pdf", "text/plain", 400, "format"),
        (json.dumps({"q": ["a"] * 10_001, "source": "en", "target": "de"}), "application/json", 413, "10000"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_bad_requests_are_told_the_cause(client, body, kind, status, cause):
    found, answer = raw(client, body, kind)
    assert found == status
    assert cause in answer["error"]


def test_a_correction_is_used_found_explained_and_retracted(client):
    source, target = tiny.PAIRS[1]
    for wording in ("Erst so.", "Dann so.", "Erst so."):
        assert client.ok("/suggest", q=source, s=wording) == {"success": True}
        assert client.translate(source) == wording
    found = client.ok("/pairs/search", q=source.upper())["pairs"]
    assert [pair["target"] for pair in found if not pair["corrected"]] == ["Erst so."]
    assert client.ok("/pairs/search", q=source, limit=1, offset=1) == {"pairs": found[1:2], "more": True}
    (sentence,) = client.ok("/explain", q=source.replace(".", " now."), pairs=64)["sentences"]
    assert sentence["tokens"]
    assert {"Erst so.", "Dann so.", target} & {pair["target"] for pair in sentence["pairs"]} == {"Erst so."}
    for wording in ("Erst so.", "Dann so."):
        assert client.ok("/pairs/remove", q=source, s=wording)["removed"]
    assert client.translate(source) == target
    assert client.post("/pairs/remove", q=source, s="Dann so.")[0] == 404
    assert client.post("/suggest", q=source, s=" ")[0] == 400


def test_an_add_from_elsewhere_is_seen_at_once(client, served):
    translate.add(served, [("From afar.", "Von fern.")], device="cpu")
    assert client.translate("From afar.") == "Von fern."


def test_corrections_that_wait_share_a_commit_but_not_their_fate(port, served, monkeypatch):
    groups, entered, real, turn = [], [], scribe.add_together, scribe.Scribe._in_turn
    monkeypatch.setattr(scribe, "add_together", lambda *given: groups.append(len(given[2])) or real(*given))
    monkeypatch.setattr(scribe.Scribe, "_in_turn", lambda self, *given: entered.append(self) or turn(self, *given))
    pairs = [("Wait.", "Warte."), ("One.", "Eins."), ("Long.", "q" * 9000), ("Two.", "Zwei."), ("One.", "Ein.")]
    with ThreadPoolExecutor(len(pairs)) as pool, kvstore.Store.open(served) as store, store.writer():
        replies = []
        for waiting, (q, s) in enumerate(pairs):
            replies.append(pool.submit(Client(port).post, "/suggest", q=q, s=s))
            until(lambda waiting=waiting: groups and len(entered[0]._waiting) == waiting)
        assert not any(reply.done() for reply in replies)
    assert [reply.result()[0] for reply in replies] == [200, 200, 400, 200, 200]
    assert groups == [1, 3, 1]
    assert Client(port).translate(["One.", "Two."]) == ["Ein.", "Zwei."]


def test_no_correction_waits_for_upkeep(client, monkeypatch):
    go, done = threading.Event(), []
    monkeypatch.setattr(upkeep, "catch_up", lambda *_, **__: done.append(go.wait(60)))
    for wording in ("Bald.", "Gleich."):
        client.ok("/suggest", q="Soon.", s=wording)
    assert not done
    go.set()
    until(lambda: len(done) == 2)


def test_stores_of_one_model_share_it_and_weblates_test_passes_without_german(served, checkpoints, tmp_path):
    french, anyone = tmp_path / "fr", Keys(anyone=Customer())
    languages = {"source_lang": "en", "target_lang": "fr"}
    translate.build(french, [(SOURCE, "Oui.")], model=checkpoints("t5"), device="cpu", **languages)
    with Service([served, french], anyone, device="cpu") as service:
        assert len({id(desk.translator.model.checkpoint) for desk in service.desks}) == 1
        assert [service.desk("en", code).languages.target for code in ("fr-CA", "de")] == ["fr", "de"]
    with running([french]) as port:
        assert Client(port).ok("/translate", q=["test"])["segments"][0]["flags"] == ["untranslated"]
        assert Client(port).post("/translate", q=["other"])[0] == 400
    (terms := tmp_path / "terms.tsv").write_text("beehive\tBienenstock\n")
    with pytest.raises(translate.InputError, match="name its columns"):
        Service([served, french], Keys(anyone=Customer(glossary=terms)))
    with pytest.raises(translate.InputError, match="both translate en to fr"):
        Service([french, shutil.copytree(french, tmp_path / "twin")], anyone)


def test_the_page_and_the_description_name_no_other_site(client):
    for route in ("/", "/page.js", "/page.css", "/openapi.json"):
        client.connection.request("GET", route)
        reply = client.connection.getresponse()
        assert reply.status == 200
        assert "default-src 'none'" in reply.headers["content-security-policy"]
        assert b"://" not in (body := reply.read())
        assert b"innerHTML" not in body
    assert len(json.loads(body)["paths"]["/translate"]["post"]["requestBody"]["content"]) == 3
    client.connection.request("GET", "/docs")
    assert client.reply()[0] == 404
