"""What Confluent's serializers write, through the decoder that every reader uses."""

import json
import math
import ssl
import struct
import sys
import uuid
from contextlib import closing
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import pytest
import trustme
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    header_schema_id_serializer,
    record_subject_name_strategy,
)

from pool_stream.admin.check import check, schemas
from pool_stream.config.loader import parse
from pool_stream.domain.errors import UsageError
from pool_stream.domain.records.messages import LooseMessage, Unavailable
from pool_stream.kafka.decoders import input_decoders
from pool_stream.kafka.registry import lookups
from tests.support.protos import Details, Post, Scored
from tests.support.registry import StandInRegistry
from tests.support.waiting import wait_for

NOW = 1_800_000_000_000
BIG_ID = 2**63 - 1
WHOLE = {"constants": {"item_id": "any"}, "fields": {"payload": "."}}


def record(name="Event", **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


def configured(properties, form="avro", entry=WHOLE):
    topics = {"recalls": [{"topic": "t", "format": form, "pools": ["p"], **entry}]}
    pools = {"p": {"score": 1, "queues": {"q": {}}}}
    return parse(json.dumps({"schema_registry": properties, "topics": topics, "pools": pools}, indent=1))


def decoder_for(registry, form="avro", entry=WHOLE, waits=True, **properties):
    config = configured({"url": registry.url, "max.retries": 0} | properties, form, entry)
    return input_decoders(config, waits=waits)["t"]


def recall_of(decoder, value, key=None, headers=()):
    decoded = decoder.decode([LooseMessage(value, NOW, key, headers)])
    for _, refusal in decoded.refused:
        raise refusal.__cause__ or refusal
    (recall,) = decoded.records
    return recall


def event_of(decoder, value, headers=()):
    return json.loads(recall_of(decoder, value, headers=headers).payload)


def refusal_of(decoder, value, key=None):
    ((_, refusal),) = decoder.decode([LooseMessage(value, NOW, key)]).refused
    return f"{refusal.code}: {refusal.message}"


def framed(registry, schema, body, references=()):
    """For bytes or schemas that no serializer would write."""
    number = registry.client().register_schema("t-value", Schema(json.dumps(schema), references=list(references)))
    return b"\0" + number.to_bytes(4) + body


def test_avro_types_become_those_of_json(registry):
    moment = datetime(2026, 12, 25, 10, 0, 0, 250_000, UTC)
    some_uuid = uuid.UUID(int=7)
    cases = {
        "id": ("long", BIG_ID, BIG_ID),
        "narrow": ("float", 0.9, 0.9),
        "maybe": (["null", "float"], 0.1, 0.1),
        "absent": (["null", "string"], None, None),
        "millis": (logical("long", "timestamp-millis"), moment, "2026-12-25T10:00:00.250000Z"),
        "micros": (["null", logical("long", "timestamp-micros")], moment, "2026-12-25T10:00:00.250000Z"),
        "nanos": (logical("long", "timestamp-nanos"), 10**9 + 1999, "1970-01-01T00:00:01.000001Z"),
        "local": (logical("long", "local-timestamp-millis"), 1000, "1970-01-01T00:00:01"),
        "never": (logical("long", "timestamp-millis"), BIG_ID, BIG_ID),
        "day": (logical("int", "date"), date(2026, 12, 25), "2026-12-25"),
        "clock": (logical("int", "time-millis"), time(10, 30), "10:30:00"),
        "price": (logical("bytes", "decimal", precision=9, scale=2), Decimal("-12.34"), -12.34),
        "number": (logical("fixed", "decimal", name="N", size=16, precision=30), Decimal(10**27 + 1), 10**27 + 1),
        "uuid": (logical("string", "uuid"), some_uuid, str(some_uuid)),
        "no_uuid": (logical("string", "uuid"), "", ""),
        "short_uuid": (logical("fixed", "uuid", name="U", size=16), some_uuid.bytes, str(some_uuid)),
        "digests": ({"type": "array", "items": "bytes"}, [b"\xff\0"], ["/wA="]),
        "kind": ({"type": "enum", "name": "Kind", "symbols": ["A", "B"]}, "B", "B"),
        "prices": ({"type": "map", "values": "N"}, {"a": Decimal(5)}, {"a": 5}),
    }
    schema, written, read = ({name: case[part] for name, case in cases.items()} for part in range(3))
    assert event_of(decoder_for(registry), registry.avro("t", record(**schema))(written)) == read


def test_each_record_is_read_with_its_own_version_of_the_schema(registry):
    old = registry.avro("t", record(id="int", risk="float", gone="string"))
    new = registry.avro("t", record(views="long", risk="double", id="long"))
    decoder = decoder_for(registry, entry={"fields": {"item_id": "id", "labels.x": "risk", "labels.views": "views"}})
    values = [old({"id": 1, "risk": 0.5, "gone": ""}), new({"id": BIG_ID, "risk": 0.7, "views": 3})] * 2
    recalls = decoder.decode([LooseMessage(value, NOW) for value in values]).records
    expected = [("1", {"x": 0.5}), (str(BIG_ID), {"x": 0.7, "views": 3})]
    assert [(recall.item_id, recall.labels) for recall in recalls] == expected * 2


def test_a_union_of_references_that_share_a_reference_is_read(registry):
    client = registry.client()

    def register(schema, *names):
        references = [SchemaReference(name, name, 1) for name in names]
        client.register_schema(schema["name"], Schema(json.dumps(schema), references=references))

    register(record("site.Post", id="long", digest="bytes"))
    register(record("site.Report", post="Post", reporter="string"), "site.Post")
    register(record("site.Edit", before="site.Post", after="site.Post"), "site.Post")
    names = ["site.Report", "site.Edit"]
    write = registry.avro("t", Schema(json.dumps(names), references=[SchemaReference(one, one, 1) for one in names]))
    post = {"id": 5, "digest": b"a"}
    decoder = decoder_for(registry)
    assert event_of(decoder, write({"post": post, "reporter": "r"}))["post"] == {"id": 5, "digest": "YQ=="}
    assert event_of(decoder, write({"before": post, "after": post})).keys() == {"before", "after"}


def test_subjects_named_after_records_and_ids_in_headers_are_read(registry):
    by_record = registry.avro("t", record(id="long"), **{"subject.name.strategy": record_subject_name_strategy})
    assert event_of(decoder_for(registry), by_record({"id": 1})) == {"id": 1}

    in_header = {"schema.id.serializer": header_schema_id_serializer}
    headers = []
    value = registry.avro("t", record(n="long"), headers=headers, **in_header)({"n": 0})
    assert event_of(decoder_for(registry), value, headers) == {"n": 0}
    headers = []
    value = registry.protobuf("t", Details(kind="SPAM"), headers=headers, **in_header)
    assert event_of(decoder_for(registry, "protobuf"), value, headers)["kind"] == "SPAM"


def test_what_nothing_reads_does_not_spoil_an_avro_event(registry):
    schema = record(id="long", text="string", ratio="float", price=logical("bytes", "decimal", precision=4, scale=2))
    schema["fields"][0]["default"] = "not a long"
    value = framed(registry, schema, b"\x02" + b"\x02\xff" + b"\x00\x00\xc0\x7f" + b"\x00")  # no UTF-8, and NaN
    assert recall_of(decoder_for(registry, entry={"fields": {"item_id": "id"}}), value).item_id == "1"
    assert "not valid UTF-8" in refusal_of(decoder_for(registry, entry={"fields": {"item_id": "text"}}), value)


def test_a_nan_that_is_read_does_not_pass_for_null(registry):
    schema = record(id="long", risk=["null", "double"])
    decoder = decoder_for(registry, entry={"fields": {"item_id": "id", "labels.risk": "risk"}})
    assert recall_of(decoder, framed(registry, schema, b"\x02\x00")).labels == {"risk": None}
    assert "has NaN" in refusal_of(decoder, framed(registry, schema, b"\x02\x02" + struct.pack("<d", math.nan)))


def test_protobuf_types_become_those_of_json(registry):
    details = Details(kinds=["SPAM", 9], digest=b"\xff\0", counts={2: -BIG_ID}, views={"value": 0})
    details.length.FromMilliseconds(1500)
    details.more.update({"n": 3, "list": [0.5, None, True, "text"]})
    details.parts.add().Pack(Post(id=2**64 - 1))
    details.parts.add(type_url="other/Thing", value=b"a")
    details.day.MergeFrom(type(details.day)(year=2026, month=12, day=25))
    details.price.MergeFrom(type(details.price)(value=(1234).to_bytes(2), scale=2))
    details.never.seconds = 2**62
    decoder = decoder_for(registry, "protobuf")
    assert event_of(decoder, registry.protobuf("t", details)) == {
        "kind": "UNKNOWN",
        "kinds": ["SPAM", 9],
        "digest": "/wA=",
        "counts": {"2": -BIG_ID},
        "views": 0,
        "length": 1.5,
        "more": {"n": 3, "list": [0.5, None, True, "text"]},
        "parts": [
            {"@type": "type.googleapis.com/site.Post", "id": 2**64 - 1, "language_code": ""},
            {"@type": "other/Thing", "value": "YQ=="},
        ],
        "day": "2026-12-25",
        "price": 12.34,
        "never": 2**62 * 10**9,
    }
    scored = Scored(risk=0.9, at={"seconds": 1, "nanos": 5_000_000})
    assert event_of(decoder, registry.protobuf("t", scored)) == {"risk": 0.9, "at": "1970-01-01T00:00:01.005000Z"}
    assert event_of(decoder, registry.protobuf("t", Scored())) == {"risk": 0}


def test_a_protobuf_field_that_the_schema_lacks_is_passed_over(registry):
    value = registry.protobuf("t", Post(id=1)) + b"\x78\x01"
    assert event_of(decoder_for(registry, "protobuf"), value) == {"id": 1, "language_code": ""}


def test_framed_keys_become_text_whatever_the_format_of_the_value(registry):
    decoder = decoder_for(registry, "json", {"tombstones": "withdraw", "queries": {"item_id": "kafka_key()"}})
    json_schema = registry.client().register_schema("t-key", Schema("{}", "JSON"))
    keys = {
        "plain": b"plain",
        "é": registry.avro("t", "string", "key")("é"),
        str(BIG_ID): registry.avro("t", "long", "key")(BIG_ID),
        "YQ==": registry.avro("t", "bytes", "key")(b"a"),
        '{"id":11}': registry.avro("t", record(id="long"), "key")({"id": 11}),
        '{"id":7,"language_code":""}': registry.protobuf("t", Post(id=7), "key"),
        "quoted": b"\0" + json_schema.to_bytes(4) + b'"quoted"',
    }
    for value in (b"{}", None):
        assert [recall_of(decoder, value, key).item_id for key in keys.values()] == list(keys)
    assert refusal_of(decoder, b"{}", registry.avro("t", "string", "key")("")).startswith("missing_id")
    assert refusal_of(decoder, b"{}", keys["é"][:-1]).startswith("bad_encoding: the key can't be read")


def test_an_avro_record_that_is_cut_anywhere_is_refused_as_such(registry):
    schema = record(id="long", text="string", risk=["null", "double"], tags={"type": "array", "items": "float"})
    value = registry.avro("t", schema)({"id": BIG_ID, "text": "some", "risk": 0.5, "tags": [1.0]})
    decoder = decoder_for(registry)
    for size in range(len(value)):
        refusal = refusal_of(decoder, value[:size])
        assert refusal.startswith("bad_encoding") and "cut short" in refusal, size


def test_other_unreadable_records_are_refused_with_their_cause(registry):
    good = registry.avro("t", record(id="long"))({"id": 1})
    scored = registry.protobuf("t", Scored(risk=0.5))
    chain = record("Link", next=["null", "Link"])
    nulls = record(nothing={"type": "array", "items": "null"})
    avro = {
        b"\0\0\0\x27\x0f\2": "bad_encoding: the schema registry does not know schema 9999",
        b'{"id": 1}': "looks like JSON",
        b"\2": "has no schema id",
        good + b"more": "leaves 4 of its bytes unread",
        good + bytes(600_000): "too_large",
        scored: "is protobuf, but the topic's `format` is avro",
        framed(registry, record(a=["null", "long"]), b"\x10\2"): "does not fit the schema",
        framed(registry, record(a="Unknown"), b""): "it is not valid Avro",
        framed(registry, "Gone", b"", [SchemaReference("Gone", "gone", 1)]): "refers to version 1 of 'gone'",
        framed(registry, chain, b"\2" * 400_000 + b"\0"): "too_large: the value is nested too deeply",
        framed(registry, nulls, b"\xfe" + b"\xff" * 7 + b"\x7f"): "does not fit the schema",
    }
    protobuf = {
        scored[:-1]: "cut short",
        scored[:5]: "cut short",
        scored[:5] + b"\2\x20": "names a message that the schema does not have",
        scored[:5] + b"\xff" * 1000: "does not say which of the schema's messages",
    }
    for form, cases in (("avro", avro), ("protobuf", protobuf)):
        decoder = decoder_for(registry, form)
        for value, cause in cases.items():
            assert cause in refusal_of(decoder, value)
    assert event_of(decoder_for(registry), framed(registry, chain, b"\2\0")) == {"next": {"next": None}}


def test_an_unknown_id_is_asked_for_again_once_it_may_have_been_registered(registry, monkeypatch):
    monkeypatch.setattr(lookups, "_REFUSAL_LASTS_S", 0)
    decoder = decoder_for(registry)
    assert "does not know schema 1" in refusal_of(decoder, b"\0\0\0\0\1\2")
    assert event_of(decoder, registry.avro("t", record(id="long"))({"id": 1})) == {"id": 1}


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((500, {"error_code": 50001, "message": "Error in the backend data store"}), "HTTP 500: Error in the backend"),
        ((429, b""), "HTTP 429"),
        ((403, {"error_code": 40301, "message": "Denied"}), "refuses the login"),
        ((404, b"<html>no such page</html>"), "HTTP 404"),
        ((200, b"<html>sign in</html>"), "does not answer"),
        ((200, {}), "does not answer"),
    ],
)
def test_any_other_answer_than_an_unknown_schema_condemns_no_record(registry, answer, cause):
    value = registry.avro("t", record(id="long"))({"id": 1})
    registry.answer = answer
    with pytest.raises(Unavailable, match=cause):
        recall_of(decoder_for(registry), value)
    assert [finding.level for finding in schemas.check(configured({"url": registry.url, "max.retries": 0}))] == [
        "error"
    ]


def test_a_registry_that_gives_no_descriptors_condemns_no_record(registry):
    registry.knows_descriptors = False
    with pytest.raises(Unavailable, match="only as text"):
        recall_of(decoder_for(registry, "protobuf"), registry.protobuf("t", Post(id=1)))


def test_a_decoder_that_does_not_wait_fetches_a_whole_batch_behind_its_back(registry):
    values = [registry.avro("t", record(f"V{version}", id="long"))({"id": 1}) for version in range(3)]
    messages = [LooseMessage(value, NOW) for value in values]
    decoder = decoder_for(registry, waits=False, timeout=60)
    registry.thawed.clear()
    with pytest.raises(Unavailable, match="has not answered yet") as caught:
        decoder.decode(messages)
    assert caught.value.message is messages[0]
    registry.thawed.set()
    wait_for(lambda: len(decoder._registry._lookups._known) == 3, "all three schemas")
    assert caught.value.obstacle() is None
    registry.stop()
    assert len(decoder.decode(messages).records) == 3


def test_the_second_address_is_used_when_the_first_is_away(registry):
    with closing(StandInRegistry()) as away:
        away.answer = 503, b""
        value = registry.avro("t", record(id="long"))({"id": 1})
        assert event_of(decoder_for(registry, url=[away.url, registry.url]), value) == {"id": 1}


def test_a_login_and_tls_in_both_directions(registry, tmp_path):
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("worker").private_key_and_cert_chain_pem.write_to_path(tmp_path / "worker.pem")
    trust = {"ssl.ca.location": str(tmp_path / "ca.pem")}
    tls = trust | {"ssl.certificate.location": str(tmp_path / "worker.pem")}
    login = {"basic.auth.user.info": "worker:s3:cr/et"}

    with closing(StandInRegistry(context, "worker:s3:cr/et")) as secured:
        value = secured.avro("t", record(id="long"), client=secured.client(**tls, **login))({"id": 1})
        assert event_of(decoder_for(secured, **tls, **login), value) == {"id": 1}
        for properties, cause in (
            (tls | {"basic.auth.user.info": "worker:wrong"}, "refuses the login"),
            (login, r"CERTIFICATE_VERIFY_FAILED.*schema_registry\.ssl"),
            (trust | login, "does not answer"),
        ):
            with pytest.raises(Unavailable, match=cause):
                recall_of(decoder_for(secured, **properties), value)


def test_secrets_are_blanked_even_when_the_registry_quotes_them(registry):
    registry.answer = 500, {"error_code": 500, "message": "could not look up hunter2"}
    bearer = {"bearer.auth.credentials.source": "STATIC_TOKEN", "bearer.auth.logical.cluster": "c"}
    for properties in (
        {"url": registry.url.replace("//", "//worker:hunter2@")},
        {"url": registry.url, "basic.auth.user.info": "worker:hunter2"},
        {"url": registry.url, "bearer.auth.token": "hunter2"} | bearer,
    ):
        config = configured(properties | {"max.retries": 0})
        (finding,) = schemas.check(config)
        assert "could not look up ***" in finding.message
        assert "hunter2" not in finding.message + repr(config)


@pytest.mark.parametrize(
    ("properties", "mend"),
    [
        (None, r"format: avro is read through a schema registry; add `schema_registry"),
        ({"timeout": 3}, "schema_registry.url: it is required"),
        ({"url": "registry:8081"}, "write it like https://"),
        ({"url": "http://me:hunter2/@127.0.0.1"}, "put a login under basic.auth.user.info"),
        ({"schema.registry.url": "http://127.0.0.1"}, "did you mean 'url'"),
        ({"url": "http://127.0.0.1", "timeout": "5s"}, "timeout: it must be a number"),
        ({"url": "http://127.0.0.1", "basic.auth.user.info": "hunter2"}, "must be in the form"),
        ({"url": "http://127.0.0.1", "basic.auth.user.info:hunter2": "x"}, "unknown property"),
        ({"url": "http://127.0.0.1", "ssl.ca.location": "absent.pem"}, r"an ssl\.\* file can't be used"),
    ],
)
def test_a_mistake_in_the_properties_gets_its_line_and_its_mend(properties, mend):
    with pytest.raises(UsageError, match=rf"^pool-stream.yaml:\d+: .*{mend}") as caught:
        list(check(configured(properties), offline=True))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(("form", "library"), [("avro", "fastavro"), ("protobuf", "google.protobuf")])
def test_a_missing_extra_is_one_line_that_says_what_to_install(registry, monkeypatch, form, library):
    monkeypatch.delitem(sys.modules, f"pool_stream.kafka.registry.{form}", raising=False)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(UsageError, match=rf"^[^\n]*: pip install 'pool-stream\[{form}\]'$"):
        decoder_for(registry, form)


def test_the_example_in_the_manual_loads():
    example = (Path(__file__).parents[2] / "docs" / "registry.md").read_text().split("```yaml\n")[1].split("```")[0]
    pools = "pools: {video: {labels: {risk: 0}, score: risk, queues: {main: {}}}}"
    config = parse(example + pools, environment={"REGISTRY_PASSWORD": "x"})
    assert config.schema_registry["basic.auth.user.info"] == "pool-stream:x"
