"""Checks every reply and event that an SDK receives against that SDK's own types.

The SDKs build their objects without validation, so a missing or misspelt field would pass unseen.
"""

import functools
import json
import unittest
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import httpx2
from pydantic import BaseModel, TypeAdapter

# The models and keys that the Go test provides. DOOMED's only worker dies in mid-answer,
# and THRIFTY_KEY's team has used up its tokens.
MODEL, DOOMED = "scripted", "doomed"
THRIFTY_KEY = "thrifty"

# What the model says to a question, which takes FIRST_TOKENS with the end token.
THOUGHT, PREAMBLE, ARGUMENTS = (
    "The table will know.",
    "Let me look.",
    '{"port": "Oban"}',
)
FIRST_TOKENS = 12
# Its reasoning is two tokens between two tags.
THOUGHT_TOKENS = range(2, 5)
# What it says to a prompt with LATE_CUE, and what it calls for one with BOTH_CUE.
LATE_CUE, ANSWER = "09:35", "High water is in 4½ hours."
BOTH_CUE, BOTH_CALLS = "Oban or Wick?", [{"port": "Oban"}, {"port": "Wick"}]

PORT_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {"port": {"type": "string"}},
}
# It is several pages long, and is too long for the model when repeated 100 times.
LONG_PROMPT = "Tell me of the tides. " * 20


class Verdict(BaseModel):
    """The script has no such answer, so only a constraint can give one."""

    tide: Literal["ebb", "flood"]
    safe: bool


@dataclass(frozen=True)
class Types:
    """An API's types."""

    replies: dict[str, Any]  # by the path's last part
    event: Any
    error: Any
    # The fields that Baton adds to them.
    extensions: frozenset[str] = frozenset()


class WireTest(unittest.TestCase):
    """Its tests fail if anything that came through self.http did not fit self.types."""

    types: Types

    def setUp(self) -> None:
        self.responses: list[httpx2.Response] = []
        self.http = httpx2.Client(event_hooks={"response": [self.record]}, timeout=60)
        self.addCleanup(self.http.close)

    def record(self, response: httpx2.Response) -> None:
        response.read()
        self.responses.append(response)

    def tearDown(self) -> None:
        self.assertTrue(self.responses)
        for response in self.responses:
            if response.is_error:
                self.validate(self.types.error, response.text)
            elif response.headers["content-type"].startswith("text/event-stream"):
                self.validate_stream(response.text)
            else:
                route = response.url.path.rpartition("/")[2]
                self.validate(self.types.replies[route], response.text)

    def validate_stream(self, body: str) -> None:
        for position, block in enumerate(body.removesuffix("\n\n").split("\n\n")):
            fields = dict(line.split(": ", 1) for line in block.split("\n"))
            if fields["data"] == "[DONE]":
                continue
            data = json.loads(fields["data"])
            self.assertEqual(fields.get("event"), data.get("type"), block)
            self.assertEqual(data.get("sequence_number", position), position, block)
            self.validate(self.types.event, fields["data"])

    def validate(self, expected: Any, text: str) -> None:
        value = adapter(expected).validate_json(text, strict=True)
        self.assertLessEqual(set(unknown_fields(value)), self.types.extensions, text)


@functools.cache
def adapter(expected: Any) -> TypeAdapter[Any]:
    return TypeAdapter(expected)


def unknown_fields(value: object) -> Iterator[str]:
    if isinstance(value, BaseModel):
        yield from value.model_extra or ()
        for name in type(value).model_fields:
            yield from unknown_fields(getattr(value, name))
    elif isinstance(value, list):
        for item in value:
            yield from unknown_fields(item)
