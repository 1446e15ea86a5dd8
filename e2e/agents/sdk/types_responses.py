"""The Responses API, as the openai package sees it."""

import json
import unittest
from typing import Any

import openai
import wire
from openai.resources.responses import Responses as Resource
from openai.types.responses import Response, ResponseStreamEvent
from openai_errors import ErrorBody

TIDE = {
    "type": "function",
    "name": "tide",
    "parameters": wire.PORT_SCHEMA,
    "strict": False,
}


def ask(question: str, **fields: Any) -> dict[str, Any]:
    return {"model": wire.MODEL, "input": question, **fields}


class Responses(wire.WireTest):
    types = wire.Types(
        replies={"responses": Response},
        event=ResponseStreamEvent,
        error=ErrorBody,
        # An error event repeats itself under "error", on which this package raises.
        # The end of a call's arguments has the call's "name".
        extensions=frozenset({"store", "error", "name"}),
    )

    def api(self, **options: Any) -> Resource:
        return openai.OpenAI(http_client=self.http, max_retries=0, **options).responses

    def both_ways(self, request: dict[str, Any]) -> list[Any]:
        whole = self.api().create(**request)
        events = list(self.api().create(**request, stream=True))
        streamed = events[-1].response
        self.assertEqual(events[0].type, "response.created")
        self.assertEqual(events[-1].type, f"response.{streamed.status}")
        done = [
            event.item for event in events if event.type == "response.output_item.done"
        ]
        self.assertEqual(done, streamed.output)
        deltas = [
            event.delta
            for event in events
            if event.type == "response.output_text.delta"
        ]
        self.assertEqual("".join(deltas), streamed.output_text)
        return [whole, streamed]

    def test_text(self) -> None:
        for reply in self.both_ways(ask(wire.LATE_CUE, instructions="Be brief.")):
            self.assertEqual(
                (reply.output_text, reply.status), (wire.ANSWER, "completed")
            )

    def test_reasoning_text_and_a_call(self) -> None:
        for reply in self.both_ways(ask("When?", tools=[TIDE])):
            reasoning, message, call = reply.output
            self.assertEqual([part.text for part in reasoning.content], [wire.THOUGHT])
            self.assertEqual([part.text for part in message.content], [wire.PREAMBLE])
            self.assertEqual((call.name, call.arguments), ("tide", wire.ARGUMENTS))
            self.assertEqual(reply.usage.output_tokens, wire.FIRST_TOKENS)
            self.assertIn(
                reply.usage.output_tokens_details.reasoning_tokens, wire.THOUGHT_TOKENS
            )

    def test_a_summary_of_the_reasoning(self) -> None:
        for reply in self.both_ways(
            ask("When?", tools=[TIDE], reasoning={"summary": "auto"})
        ):
            self.assertEqual(
                [part.text for part in reply.output[0].summary], [wire.THOUGHT]
            )

    def test_two_calls(self) -> None:
        for reply in self.both_ways(ask(wire.BOTH_CUE, tools=[TIDE])):
            self.assertEqual(
                [json.loads(c.arguments) for c in reply.output], wire.BOTH_CALLS
            )
            self.assertNotEqual(reply.output[0].call_id, reply.output[1].call_id)

    def test_structured_output(self) -> None:
        request = ask("Is it safe?", text_format=wire.Verdict)
        whole = self.api().parse(**request)
        with self.api().stream(**request) as stream:
            streamed = stream.get_final_response()
        for reply in (whole, streamed):
            self.assertIsInstance(reply.output_parsed, wire.Verdict)

    def test_cached_tokens(self) -> None:
        first, second = (
            reply.usage for reply in self.both_ways(ask("Cache. " + wire.LONG_PROMPT))
        )
        self.assertEqual(first.input_tokens, second.input_tokens)
        self.assertLess(
            first.input_tokens_details.cached_tokens, len(wire.LONG_PROMPT) / 2
        )
        self.assertGreater(
            second.input_tokens_details.cached_tokens, len(wire.LONG_PROMPT)
        )
        self.assertEqual(
            second.total_tokens, second.input_tokens + second.output_tokens
        )

    def test_an_answer_cut_at_each_token(self) -> None:
        for limit in range(1, wire.FIRST_TOKENS - 2):
            for reply in self.both_ways(
                ask("When?", tools=[TIDE], max_output_tokens=limit)
            ):
                self.assertEqual(reply.status, "incomplete")
                self.assertEqual(reply.incomplete_details.reason, "max_output_tokens")
                self.assertEqual(reply.usage.output_tokens, limit)

    def test_errors(self) -> None:
        for stream in (False, True):
            for field, value in {"top_p": 7, "previous_response_id": "resp_1"}.items():
                with self.assertRaises(openai.BadRequestError) as refusal:
                    self.api().create(**ask("Hi", **{field: value}), stream=stream)
                self.assertEqual(refusal.exception.param, field)
            with self.assertRaisesRegex(openai.BadRequestError, "web_search"):
                self.api().create(
                    **ask("Hi", tools=[{"type": "web_search"}]), stream=stream
                )
            with self.assertRaises(openai.BadRequestError) as refusal:
                self.api().create(**ask(wire.LONG_PROMPT * 100), stream=stream)
            self.assertEqual(refusal.exception.code, "context_length_exceeded")
            with self.assertRaises(openai.AuthenticationError):
                self.api(api_key="wrong").create(**ask("Hi"), stream=stream)
            with self.assertRaisesRegex(openai.NotFoundError, wire.MODEL):
                self.api().create(**ask("Hi", model="absent"), stream=stream)
            with self.assertRaisesRegex(openai.RateLimitError, "tokens_per_minute"):
                self.api(api_key=wire.THRIFTY_KEY).create(**ask("Hi"), stream=stream)

    def test_a_stream_that_cannot_be_saved(self) -> None:
        stream = self.api().create(**ask(wire.LATE_CUE, model=wire.DOOMED), stream=True)
        text = ""
        with self.assertRaisesRegex(openai.APIError, wire.DOOMED):
            for event in stream:
                if event.type == "response.output_text.delta":
                    text += event.delta
        self.assertEqual(text, wire.ANSWER.removesuffix(" hours."))
        self.assertIn("event: response.failed", self.responses[-1].text)


if __name__ == "__main__":
    unittest.main()
