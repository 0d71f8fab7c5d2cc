import logging

import pytest

import translate
from tests.support.serving import Client
from tests.translation import tiny
from translate.server.desk import Desk
from translate.server.keys import Customer, Keys

from .conftest import KEYS, running

SOURCE, TARGET = tiny.PAIRS[0]
KEY = "key = '0123456789abcdef'"


def test_every_post_needs_a_key_and_every_change_the_right_to_write(customers):
    port, values = customers["north"].port, {"q": SOURCE, "s": "Nein.", "pairs": [{"q": "A.", "s": "B."}]}
    (described := Client(port)).connection.request("GET", "/openapi.json")
    for route in (route for route, methods in described.reply()[1]["paths"].items() if "post" in methods):
        assert {Client(port, key).post(route, **values)[0] for key in (None, "", "wrong", [KEYS["north"]])} == {403}
    assert {customers["reader"].post(route, **values)[0] for route in ("/suggest", "/pairs/add", "/pairs/remove")} == {
        403
    }
    assert customers["reader"].translate(SOURCE) == TARGET


def test_no_route_shows_counts_or_changes_what_is_anothers(customers):
    north, others = customers["north"], [customers[name] for name in ("south", "reader", "editor")]
    near = " ".join(SOURCE.split()[:2])

    def seen(client):
        asked = [("/translate", {"q": [SOURCE, near]}), ("/explain", {"q": near, "pairs": 64})]
        asked += [("/translate", {"q": "Go", "alternatives": 3})] * (client is others[0])
        asked += [("/pairs/search", {"limit": 1000}), ("/pairs/remove", {"q": SOURCE, "s": "Geheim."})]
        return [client.post(route, **values, tags=["north"], all_tags=True) for route, values in asked]

    before = list(map(seen, others))
    north.ok("/suggest", q=SOURCE, s="Geheim.")
    north.ok("/suggest", q="Go", s="Geheim.")
    assert list(map(seen, others)) == before
    assert "north" not in str(before)
    assert north.translate(SOURCE) == "Geheim."
    assert north.ok("/pairs/remove", q=SOURCE)["removed"] == 1
    assert north.post("/pairs/remove", q=SOURCE)[0] == 404
    assert north.translate(SOURCE) == TARGET


def test_a_pair_of_two_customers_stays_for_the_other(customers):
    customers["south"].ok("/pairs/remove", q="Shared by two.")
    found = {name: customers[name].ok("/pairs/search", q="by two")["pairs"] for name in ("north", "south")}
    assert ([pair["tags"] for pair in found["north"]], found["south"]) == ([["north"]], [])


def test_a_glossary_is_its_keys_alone(customers):
    assert customers["north"].translate("zebra") == "Steppenpferd"
    assert "Steppenpferd" not in customers["south"].translate("zebra")
    status, answer = customers["north"].post("/suggest", q="A zebra.", s="Ein Zebra.")
    assert status == 400
    assert "'Steppenpferd' for 'zebra'" in answer["error"]
    customers["south"].ok("/suggest", q="A zebra.", s="Ein Zebra.")


def test_a_new_customer_of_a_store_without_shared_pairs_gets_the_model_alone(store):
    translate.add(store, [(SOURCE, "Geheim.")], tags=["north"], device="cpu")
    translate.remove(store, ids=[pair.id for pair in translate.search(store, "")])
    with running([store], Keys(anyone=Customer(("new",), write=True))) as port:
        client = Client(port)
        assert client.ok("/translate", q=SOURCE)["segments"][0]["nearest"] is None
        client.ok("/suggest", q=SOURCE, s="Neu.")
        assert client.translate(SOURCE) == "Neu."


def test_keys_and_texts_stay_out_of_the_log(customers, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    client, text = customers["south"], "Confidential {n, plural, one {"
    client.ok(f"/translate?api_key={client.key}", q=[text, "Confidential words"])
    monkeypatch.setattr(Desk, "search", lambda self, customer, q, *_: int(q))
    status, answer = client.post("/pairs/search", q=text)
    assert status == 500
    assert "ValueError" in caplog.text
    assert not any(secret in caplog.text + str(answer) for secret in ("Confidential", client.key))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "has no keys"),
        (KEY, "must begin with"),
        ("[a]\nkey = 0123456789abcdef", "not TOML"),
        ("[a]\nkey = 'short'", "at least 16"),
        (f"[a]\n{KEY}\ntag = ['a']", "unknown field 'tag'"),
        (f"[a]\n{KEY}\ntags = 'a'", "must be a list"),
        (f"[a]\n{KEY}\ntags = [' ']", "not blank"),
        (f"[a]\n{KEY}\nwrite = 'false'", "true or false"),
        (f"[a]\n{KEY}\nwrite = true", "give its tags"),
        (f"[a]\n{KEY}\n[b]\n{KEY}", "the same key"),
    ],
)
def test_a_faulty_file_of_keys_is_refused_without_showing_a_key(tmp_path, content, cause):
    (path := tmp_path / "keys.toml").write_text(content)
    with pytest.raises(translate.InputError, match=cause) as caught:
        Keys.read(path)
    assert "0123456789abcdef" not in str(caught.value)
