"""Chat completions, as the openai package sees them."""

import json
import unittest
from typing import Any

import openai
import wire
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai_errors import ErrorBody

TIDE = {
    "type": "function",
    "function": {"name": "tide", "parameters": wire.PORT_SCHEMA},
}


def ask(question: str, **fields: Any) -> dict[str, Any]:
    return {
        "model": wire.MODEL,
        "messages": [{"role": "user", "content": question}],
        **fields,
    }


class Chat(wire.WireTest):
    types = wire.Types(
        replies={"completions": ChatCompletion},
        event=ChatCompletionChunk | ErrorBody,
        error=ErrorBody,
        extensions=frozenset({"reasoning", "reasoning_content"}),
    )

    def chat(self, **options: Any) -> openai.resources.chat.Completions:
        return openai.OpenAI(
            http_client=self.http, max_retries=0, **options
        ).chat.completions

    def both_ways(self, request: dict[str, Any]) -> list[Any]:
        whole = self.chat().create(**request)
        with self.chat().stream(
            **request, stream_options={"include_usage": True}
        ) as stream:
            return [whole, stream.get_final_completion()]

    def test_text(self) -> None:
        for reply in self.both_ways(ask(wire.LATE_CUE)):
            self.assertEqual(reply.choices[0].message.content, wire.ANSWER)
            self.assertEqual(reply.choices[0].finish_reason, "stop")

    def test_reasoning_text_and_a_call(self) -> None:
        for reply in self.both_ways(ask("When?", tools=[TIDE])):
            message = reply.choices[0].message
            self.assertEqual(
                (message.reasoning, message.content), (wire.THOUGHT, wire.PREAMBLE)
            )
            calls = [
                (c.function.name, c.function.arguments) for c in message.tool_calls
            ]
            self.assertEqual(calls, [("tide", wire.ARGUMENTS)])
            self.assertEqual(reply.choices[0].finish_reason, "tool_calls")
            self.assertEqual(reply.usage.completion_tokens, wire.FIRST_TOKENS)
            details = reply.usage.completion_tokens_details
            self.assertIn(details.reasoning_tokens, wire.THOUGHT_TOKENS)

    def test_two_calls(self) -> None:
        for reply in self.both_ways(ask(wire.BOTH_CUE, tools=[TIDE])):
            calls = reply.choices[0].message.tool_calls
            self.assertEqual(
                [json.loads(c.function.arguments) for c in calls], wire.BOTH_CALLS
            )
            self.assertNotEqual(calls[0].id, calls[1].id)

    def test_structured_output(self) -> None:
        request = ask("Is it safe?", response_format=wire.Verdict)
        whole = self.chat().parse(**request)
        with self.chat().stream(**request) as stream:
            streamed = stream.get_final_completion()
        for reply in (whole, streamed):
            self.assertIsInstance(reply.choices[0].message.parsed, wire.Verdict)

    def test_cached_tokens(self) -> None:
        first, second = (
            reply.usage for reply in self.both_ways(ask("Cache. " + wire.LONG_PROMPT))
        )
        self.assertEqual(first.prompt_tokens, second.prompt_tokens)
        self.assertLess(
            first.prompt_tokens_details.cached_tokens, len(wire.LONG_PROMPT) / 2
        )
        self.assertGreater(
            second.prompt_tokens_details.cached_tokens, len(wire.LONG_PROMPT)
        )
        self.assertEqual(
            second.total_tokens, second.prompt_tokens + second.completion_tokens
        )

    def test_a_cut_answer(self) -> None:
        request = ask(wire.LATE_CUE, max_completion_tokens=1)
        self.assertEqual(
            self.chat().create(**request).choices[0].finish_reason, "length"
        )
        chunks = list(self.chat().create(**request, stream=True))
        self.assertEqual(chunks[-1].choices[0].finish_reason, "length")

    def test_errors(self) -> None:
        for stream in (False, True):
            with self.assertRaises(openai.BadRequestError) as refusal:
                self.chat().create(**ask("Hi", top_p=7), stream=stream)
            self.assertEqual(refusal.exception.param, "top_p")
            with self.assertRaises(openai.BadRequestError) as refusal:
                self.chat().create(**ask(wire.LONG_PROMPT * 100), stream=stream)
            self.assertEqual(refusal.exception.code, "context_length_exceeded")
            with self.assertRaises(openai.AuthenticationError):
                self.chat(api_key="wrong").create(**ask("Hi"), stream=stream)
            with self.assertRaisesRegex(openai.NotFoundError, wire.MODEL):
                self.chat().create(**ask("Hi", model="absent"), stream=stream)
            with self.assertRaisesRegex(openai.RateLimitError, "tokens_per_minute"):
                self.chat(api_key=wire.THRIFTY_KEY).create(**ask("Hi"), stream=stream)

    def test_a_stream_that_cannot_be_saved(self) -> None:
        stream = self.chat().create(
            **ask(wire.LATE_CUE, model=wire.DOOMED), stream=True
        )
        text = ""
        with self.assertRaisesRegex(openai.APIError, wire.DOOMED):
            for chunk in stream:
                text += chunk.choices[0].delta.content or ""
        self.assertEqual(text, wire.ANSWER.removesuffix(" hours."))


if __name__ == "__main__":
    unittest.main()
