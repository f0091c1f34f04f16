"""Writes this folder's JSON Schemas and AsyncAPI document from pool_stream.domain.records.models and examples/."""

import json
from pathlib import Path

from pydantic.json_schema import GenerateJsonSchema

from pool_stream import __version__
from pool_stream.domain.records import models

FOLDER = Path(__file__).parent
RECORDS = {
    "recall": models.RecallRecord,
    "update": models.UpdateRecord,
    "withdrawal": models.WithdrawalRecord,
    "outcome": models.OutcomeRecord,
    "dispatch": models.DispatchRecord,
    "cancellation": models.CancellationRecord,
    "drops": models.DropsRecord,
    "dead-letter-headers": models.DeadLetterHeaders,
}
# Channel: its default topic, what pool-stream does with it, its messages, and a description.
CHANNELS = {
    "recalls": (
        "recalls",
        "receive",
        ["recall", "update", "withdrawal"],
        "Items proposed for review. Any key, or none.",
    ),
    "outcomes": ("review-outcomes", "receive", ["outcome"], "Finished reviews. Any key, or none."),
    "queue": ("review.{pool}.{queue}", "send", ["dispatch"], "Work for one team of reviewers, keyed by item id."),
    "cancellations": (
        "review.{pool}.{queue}.cancellations",
        "send",
        ["cancellation"],
        "Dispatches that need no review any more, keyed by item id. Only for a queue with a `cancel_topic`.",
    ),
    "drops": ("pool-stream.drops", "send", ["drops"], "What ended without a dispatch, and why."),
    "deadLetters": ("pool-stream.dead-letters", "send", ["dead-letter"], "Input records that could not be used."),
}


class _WithoutFieldTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema):
        return False


def examples(name):
    return json.loads((FOLDER / "examples" / f"{name}.json").read_text(encoding="utf-8"))


def json_schema(name):
    schema = RECORDS[name].model_json_schema(ref_template="#/definitions/{model}", schema_generator=_WithoutFieldTitles)
    schema = {"definitions" if key == "$defs" else key: value for key, value in schema.items()}
    # Draft 7 is the one that AsyncAPI and schema registries read.
    return {"$schema": "http://json-schema.org/draft-07/schema#", **schema, "title": name, "examples": examples(name)}


def _message(name):
    if name == "dead-letter":
        summary = "The unusable record's own key and value, with the cause in the headers."
        headers = {"$ref": "./dead-letter-headers.schema.json"}
        return {"summary": summary, "contentType": "application/octet-stream", "headers": headers}
    return {"summary": RECORDS[name].__doc__, "payload": {"$ref": f"./{name}.schema.json"}}


def asyncapi():
    channels = {
        channel: {"address": topic, "description": description, "messages": {name: _message(name) for name in names}}
        for channel, (topic, _, names, description) in CHANNELS.items()
    }
    for channel in ("queue", "cancellations"):
        channels[channel]["parameters"] = {word: {"description": f"The {word}'s id."} for word in ("pool", "queue")}
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "pool-stream",
            "version": __version__,
            "description": "The topics under their default names. Read the output with isolation.level=read_committed.",
        },
        "defaultContentType": "application/json",
        "servers": {"kafka": {"host": "localhost:9092", "protocol": "kafka"}},
        "channels": channels,
        "operations": {
            action + channel[0].upper() + channel[1:]: {"action": action, "channel": {"$ref": f"#/channels/{channel}"}}
            for channel, (_, action, _, _) in CHANNELS.items()
        },
    }


def documents():
    """The text of every generated file, by its name."""
    contents = {f"{name}.schema.json": json_schema(name) for name in RECORDS} | {"asyncapi.json": asyncapi()}
    return {name: json.dumps(content, indent=2) + "\n" for name, content in contents.items()}


if __name__ == "__main__":
    for name, text in documents().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
