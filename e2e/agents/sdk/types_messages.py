"""The Messages API, as the anthropic package sees it."""

import unittest
from typing import Any

import anthropic
import wire
from anthropic.types import (
    ErrorResponse,
    Message,
    MessageTokensCount,
    RawMessageStreamEvent,
)

TIDE = {"name": "tide", "input_schema": wire.PORT_SCHEMA}


def prompt(question: str, **fields: Any) -> dict[str, Any]:
    return {
        "model": wire.MODEL,
        "messages": [{"role": "user", "content": question}],
        **fields,
    }


def ask(question: str, **fields: Any) -> dict[str, Any]:
    return {"max_tokens": 2000, **prompt(question, **fields)}


def prompt_tokens(usage: Any) -> Any:
    """Anthropic's input_tokens leaves out those that were read from the cache or written to it."""
    return (
        usage.input_tokens
        + usage.cache_read_input_tokens
        + usage.cache_creation_input_tokens
    )


class Messages(wire.WireTest):
    types = wire.Types(
        replies={"messages": Message, "count_tokens": MessageTokensCount},
        event=RawMessageStreamEvent | ErrorResponse,
        error=ErrorResponse,
    )

    def api(self, **options: Any) -> anthropic.resources.Messages:
        return anthropic.Anthropic(
            http_client=self.http, max_retries=0, **options
        ).messages

    def both_ways(self, request: dict[str, Any]) -> list[Any]:
        whole = self.api().create(**request)
        with self.api().stream(**request) as stream:
            return [whole, stream.get_final_message()]

    def test_text(self) -> None:
        for reply in self.both_ways(ask(wire.LATE_CUE, system="Be brief.")):
            self.assertEqual([block.text for block in reply.content], [wire.ANSWER])
            self.assertEqual(reply.stop_reason, "end_turn")

    def test_reasoning_text_and_a_call(self) -> None:
        thinking = {"type": "enabled", "budget_tokens": 1024}
        for reply in self.both_ways(ask("When?", tools=[TIDE], thinking=thinking)):
            thought, text, call = reply.content
            self.assertEqual(
                (thought.thinking, text.text), (wire.THOUGHT, wire.PREAMBLE)
            )
            self.assertEqual((call.name, call.input), ("tide", {"port": "Oban"}))
            self.assertEqual(reply.stop_reason, "tool_use")
            self.assertEqual(reply.usage.output_tokens, wire.FIRST_TOKENS)
            self.assertIn(
                reply.usage.output_tokens_details.thinking_tokens, wire.THOUGHT_TOKENS
            )

    def test_thinking_can_be_turned_off(self) -> None:
        for reply in self.both_ways(
            ask("When?", tools=[TIDE], thinking={"type": "disabled"})
        ):
            self.assertEqual(
                [block.type for block in reply.content], ["text", "tool_use"]
            )

    def test_two_calls(self) -> None:
        for reply in self.both_ways(ask(wire.BOTH_CUE, tools=[TIDE])):
            self.assertEqual([call.input for call in reply.content], wire.BOTH_CALLS)
            self.assertNotEqual(reply.content[0].id, reply.content[1].id)

    def test_a_stop_sequence(self) -> None:
        for reply in self.both_ways(ask(wire.LATE_CUE, stop_sequences=["ebb", " is"])):
            self.assertEqual([block.text for block in reply.content], ["High water"])
            self.assertEqual(
                (reply.stop_reason, reply.stop_sequence), ("stop_sequence", " is")
            )

    def test_structured_output(self) -> None:
        request = ask("Is it safe?", output_format=wire.Verdict)
        whole = self.api().parse(**request)
        with self.api().stream(**request) as stream:
            streamed = stream.get_final_message()
        for reply in (whole, streamed):
            self.assertIsInstance(reply.parsed_output, wire.Verdict)

    def test_cached_and_counted_tokens(self) -> None:
        request = prompt(wire.LONG_PROMPT, system="Cache.", tools=[TIDE])
        count = self.api().count_tokens(**request).input_tokens
        first, second = (
            reply.usage for reply in self.both_ways({"max_tokens": 50, **request})
        )
        self.assertEqual((prompt_tokens(first), prompt_tokens(second)), (count, count))
        self.assertLess(first.cache_read_input_tokens, len(wire.LONG_PROMPT))
        self.assertLess(second.input_tokens, len(wire.LONG_PROMPT) / 2)

    def test_an_answer_cut_at_each_token(self) -> None:
        for limit in range(1, wire.FIRST_TOKENS - 2):
            for reply in self.both_ways(ask("When?", tools=[TIDE], max_tokens=limit)):
                self.assertEqual(reply.stop_reason, "max_tokens")
                self.assertEqual(reply.usage.output_tokens, limit)

    def test_errors(self) -> None:
        search = {"type": "web_search_20250305", "name": "web_search"}
        for stream in (False, True):
            with self.assertRaisesRegex(anthropic.BadRequestError, "max_tokens"):
                self.api().create(**ask("Hi", max_tokens=-1), stream=stream)
            with self.assertRaisesRegex(anthropic.BadRequestError, "web_search"):
                self.api().create(**ask("Hi", tools=[search]), stream=stream)
            with self.assertRaisesRegex(
                anthropic.BadRequestError, "invalid_request_error"
            ):
                self.api().create(**ask(wire.LONG_PROMPT * 100), stream=stream)
            with self.assertRaisesRegex(
                anthropic.AuthenticationError, "authentication_error"
            ):
                self.api(api_key="wrong").create(**ask("Hi"), stream=stream)
            with self.assertRaisesRegex(anthropic.NotFoundError, "not_found_error"):
                self.api().create(**ask("Hi", model="absent"), stream=stream)
            with self.assertRaisesRegex(anthropic.RateLimitError, "rate_limit_error"):
                self.api(api_key=wire.THRIFTY_KEY).create(
                    **ask("Hi", max_tokens=20), stream=stream
                )
        with self.assertRaisesRegex(anthropic.NotFoundError, "not_found_error"):
            self.api().count_tokens(**prompt("Hi", model="absent"))

    def test_a_stream_that_cannot_be_saved(self) -> None:
        text = ""
        with (
            self.api().stream(**ask(wire.LATE_CUE, model=wire.DOOMED)) as stream,
            self.assertRaisesRegex(anthropic.APIStatusError, wire.DOOMED),
        ):
            for piece in stream.text_stream:
                text += piece
        self.assertEqual(text, wire.ANSWER.removesuffix(" hours."))


if __name__ == "__main__":
    unittest.main()
