"""The wire format and the registry's client, against the stand-in and with no broker."""

import json
import logging
import ssl
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from freshrec.consumers import registry as client
from freshrec.consumers.wire import Decoder
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings import Settings
from tests.registry import Registry, avro_record, framed


def decoder(url, **settings):
    return Decoder(client.Registry.named_in(Settings(schema_registry=url, **settings)))


def test_avro_types_become_the_json_that_a_sender_would_write(registry):
    registry.avro(avro_record("shop.Brand", name="string"), subject="shop/brand")
    schema = avro_record(
        "Item",
        id="long",
        at={"type": "long", "logicalType": "timestamp-micros"},
        price={"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
        kind={"type": "enum", "name": "Kind", "symbols": ["view", "cart"]},
        rating=["null", "double"],
        tags={"type": "array", "items": "string"},
        brand=["null", "shop.Brand"],
    )
    write = registry.avro(schema, references=[{"name": "shop.Brand", "subject": "shop/brand", "version": 1}])
    same = {"id": 2**62 + 1, "kind": "cart", "tags": ["é"], "brand": {"name": "Acme"}}
    at = datetime(2024, 1, 2, 3, 4, 5, 678901, UTC)
    record = write(same | {"at": at, "price": Decimal("4.50"), "rating": float("nan")})
    (text,), problems = decoder(registry.url).to_json([record])
    assert json.loads(text) == same | {"at": "2024-01-02T03:04:05.678901Z", "price": 4.5, "rating": None}
    assert problems == {}


def test_each_unreadable_record_has_its_cause_and_the_others_are_read(registry):
    good = registry.avro(avro_record("Click", user_id="string"))({"user_id": "ada"})
    causes = {
        framed(registry.add('syntax = "proto3";', schemaType="PROTOBUF"), b"\0\n\3ada"): "is Protobuf",
        framed(registry.add('{"type": "nothing"}'), b"\2"): "schema 3 cannot be used",
        framed(99, b"\2"): "schema 99, which the registry lacks",
        b"\0\xff\xff\xff\xff": "which the registry lacks",
        good[:-1]: "does not fit",
        good + b"\0": "does not fit",
        good + bytes(300_000): "larger than",
    }
    plain = [b"{}", None, b"", b"\0\0"]
    values, problems = decoder(registry.url).to_json([*causes, good, *plain])
    assert values == [b""] * len(causes) + [b'{"user_id":"ada"}', *plain]
    for cause, problem in zip(causes.values(), problems.values(), strict=True):
        assert cause in problem


def test_a_schema_is_fetched_once_and_a_missing_one_is_asked_for_again(registry):
    reader, record = decoder(registry.url), framed(1, b"{}")
    assert list(reader.to_json([record] * 2)[1]) == [0, 1]
    registry.add("{}", schemaType="JSON")
    assert [reader.to_json([record] * 2) for _ in range(2)] == [([b"{}"] * 2, {})] * 2
    assert registry.requests == ["/schemas/ids/1"] * 2


def test_without_a_registry_json_is_read_and_avro_names_the_setting():
    values, problems = Decoder(None).to_json([framed(1, b'{"a": 1}'), framed(2, b"\6ada")])
    assert values == [b'{"a": 1}', b""]
    assert "set schema_registry" in problems[1]


@pytest.mark.parametrize("outage", [0, 200, 404, 429, 503])
def test_only_the_registrys_own_word_makes_a_schema_missing(registry, outage):
    registry.outage = outage
    with pytest.raises(client.RegistryUnavailableError, match=registry.url):
        decoder(registry.url).to_json([framed(1, b"{}")])
    with Registry() as second:
        second.add("{}", schemaType="JSON")
        assert decoder(f"{registry.url}, {second.url}/").to_json([framed(1, b"{}")]) == ([b"{}"], {})


def test_a_login_is_sent_and_never_shown(registry, caplog):
    caplog.set_level(logging.DEBUG)
    registry.login, record = "key:hush/hush", framed(registry.add("{}", schemaType="JSON"), b"{}")
    login = {"schema_registry_username": "key", "schema_registry_password": "hush/hush"}
    assert decoder(registry.url, **login).to_json([record]) == ([b"{}"], {})
    assert decoder(registry.url.replace("//", "//key:hush%2Fhush@")).to_json([record]) == ([b"{}"], {})
    for written, cause in {"//key:hush@": "refused the login", "//key:hush/hush@": "Write", "hush": "Write"}.items():
        with pytest.raises(FreshrecError, match=cause) as caught:
            decoder(registry.url.replace("//", written)).to_json([record])
        assert not isinstance(caught.value, client.RegistryUnavailableError)
        assert "hush" not in str(caught.value) + caplog.text


def test_a_registry_under_a_private_authority_is_trusted_once_that_is_named(kafka):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(kafka.folder / "broker.both")
    with Registry(tls=tls) as registry:
        record = framed(registry.add("{}", schemaType="JSON"), b"{}")
        assert decoder(registry.url, schema_registry_cafile=kafka.folder / "ca.pem").to_json([record]) == ([b"{}"], {})
        with pytest.raises(FreshrecError, match=r"certificate verify failed.*schema_registry_cafile"):
            decoder(registry.url).to_json([record])
