"""The commands for a catalogue that changes, and for a visitor who logs in."""

import json
import logging
import signal

import polars as pl

from tests.freshrec.cli.test_commands import freshrec as freshrec
from tests.freshrec.cli.test_commands import write
from tests.shops import clicks


def test_replace_says_what_it_drops_and_status_what_is_covered(freshrec, tmp_path):
    pl.DataFrame(clicks("ada", list("abc"))).write_csv("events.csv")
    freshrec("ingest", "events.csv")
    assert "covers 0% of the newest 3 events\n" in freshrec("status")[1]
    freshrec("items", write(tmp_path / "all.csv", "item_id\na\nb\nc\nd\ne\n"))
    few = write(tmp_path / "few.csv", "item_id\na\nb\n")
    code, _, notes = freshrec("items", few, "--replace")
    assert (code, "lacks 3 of the catalogue's 5 items" in notes) == (1, True)
    assert "because the input lacks them: 3." in freshrec("items", few, "--replace", "--force")[1]
    assert json.loads(freshrec("items", few, "--replace", "--json")[1])["dropped"] == 0
    assert "covers 66.6% of the newest 3 events; only its items are served" in freshrec("status")[1]
    assert json.loads(freshrec("status", "--json")[1])["catalogue_coverage"] == 2 / 3


def test_merge_shows_in_the_history(freshrec):
    pl.DataFrame(clicks("session:81", ["tent", "mat"])).write_csv("events.csv")
    freshrec("ingest", "events.csv")
    assert freshrec("merge", "session:81", "ada")[:2] == (0, "Moved 2 events from session:81 to ada.\n")
    assert json.loads(freshrec("merge", "session:81", "ada", "--json")[1]) == {"events": 0}
    assert "tent" in freshrec("history", "ada")[1]


def test_produce_sends_items_and_events_to_their_topics(freshrec, tmp_path, monkeypatch, brokers, topic):
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # `consume` installs handlers, of signals and of logs.
    monkeypatch.setattr(logging.root, "handlers", [])
    pl.DataFrame(clicks("ada", ["a", "b"])).write_csv("events.csv")
    items = write(tmp_path / "items.csv", "item_id,price\na,1\n,2\n")
    kafka = ("--brokers", brokers, "--topic", topic, "--items-topic", f"{topic}-catalogue")
    assert "Give a log of events" in freshrec("produce", *kafka)[2]
    assert "--items-topic NAME" in freshrec("produce", "--items", items, *kafka[:4])[2]
    code, out, notes = freshrec("produce", "events.csv", "--items", items, *kafka, "--json")
    assert (code, json.loads(out)) == (0, {"published_items": 1, "published": 2})
    assert "items.csv:3: item_id is missing" in notes
    assert json.loads(freshrec("consume", "--drain", *kafka, "--json")[1])["accepted"] == 2
    assert json.loads(freshrec("status", "--json")[1])["catalogue_coverage"] == 0.5
