import json

import pytest

from pool_stream.config.loader import parse
from pool_stream.config.secrets import redactor, safe_url
from pool_stream.domain.errors import UsageError

POOLS = "pools: {v: {score: 1, queues: {q: }}}\n"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("redis://host:6379/0", "redis://host:6379/0"),
        ("rediss://me:hunter2@host/0", "rediss://me:***@host/0"),
        ("redis://hunter2@[::1]:1", "redis://***@[::1]:1"),
        ("redis+cluster://:a@b:c@h:1,g:2", "redis+cluster://:***@h:1,g:2"),
        ("redis+sentinel://:a@h:1/m/2?sentinel_password=b@c", "redis+sentinel://:***@h:1/m/2?sentinel_password=***"),
        ("unix:///run/r.sock?password=a&db=1", "unix:///run/r.sock?password=***&db=1"),
    ],
)
def test_urls_are_accepted_and_shown_without_passwords(url, shown):
    assert safe_url(parse(f"{POOLS}redis: {{url: '{url}'}}").redis_url) == shown


def test_every_secret_is_blanked_however_it_is_spelled():
    kafka = {"sasl.password": 'k"é\\1', "sasl.username": "alice", "ssl.key.pem": "-\nMIIEvQIBADANBgkqhkiG\n-"}
    redis = {"url": "redis://:r%231@a", "standby": {"url": "redis://b?password=standby-pass"}}
    config = parse(f"{POOLS}kafka: {json.dumps(kafka)}\nredis: {json.dumps(redis)}")
    redact = redactor(config)
    assert redact('alice k"é\\1 r#1 r%231 standby-pass MIIEvQIBADANBgkqhkiG') == "alice *** *** *** *** ***"
    assert redact(json.dumps(kafka["sasl.password"])) == '"***"'
    assert redact(repr(config)) == repr(config)


@pytest.mark.parametrize(
    "mistake",
    [
        *(f"redis: {{url: '{url}'}}" for url in ("http://:hunter2@h", "redis://:hunter2/x@h", "redis://:hunter2#@h")),
        *(f"redis: {{url: 'redis{url}'}}" for url in ("://:hunter2@a,b", "+sentinel://:hunter2@a", "://a:hunter2")),
        "redis: redis://:hunter2@h",
        "redis: {url: redis://:a,hunter2@h}",
        *(
            f"kafka:\n  sasl.password: {value}"
            for value in ("*hunter2", "!hunter2", "@hunter2", '"hunter2', "${hunter2")
        ),
        "kafka: {sasl.password:hunter2}",
        "kafka: {sasl.password: {hunter2}}",
    ],
)
def test_an_error_never_quotes_a_secret(mistake):
    with pytest.raises(UsageError) as caught:
        parse(POOLS + mistake)
    assert "hunter2" not in str(caught.value)
