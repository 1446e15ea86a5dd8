"""Uses the openai package's helpers for structured output and tools. They validate each reply."""

import datetime
import sys
from typing import Any, Literal

import openai
from pydantic import BaseModel, Field


class City(BaseModel):
    name: str = Field(max_length=20)
    continent: Literal["Africa", "America", "Asia", "Europe"]
    population: int = Field(gt=0, le=50_000_000)
    founded: datetime.date | None


class Forecast(BaseModel):
    """Gets the weather forecast for a city."""

    city: str = Field(max_length=20)
    days: int = Field(ge=1, le=7)


def main() -> None:
    client = openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key="unused")
    chat = client.chat.completions
    common: dict[str, Any] = {
        "model": client.models.list().data[0].id,
        "max_tokens": 500,
        "seed": 1,
    }
    question: list[Any] = [{"role": "user", "content": "Describe Paris as JSON."}]

    whole = chat.parse(messages=question, response_format=City, **common)
    city = whole.choices[0].message.parsed
    with chat.stream(messages=question, response_format=City, **common) as stream:
        streamed = stream.get_final_completion().choices[0].message.parsed
    assert isinstance(city, City) and streamed == city, (city, streamed)

    messages: list[Any] = [{"role": "user", "content": "Will it rain in Oslo?"}]
    tools = [openai.pydantic_function_tool(Forecast)]
    with chat.stream(
        messages=messages,
        tools=tools,
        tool_choice="required",
        parallel_tool_calls=False,
        **common,
    ) as calling:
        choice = calling.get_final_completion().choices[0]
    assert choice.finish_reason == "tool_calls" and choice.message.tool_calls, choice
    call = choice.message.tool_calls[0]
    assert isinstance(call.function.parsed_arguments, Forecast), call

    result = {"role": "tool", "tool_call_id": call.id, "content": "Rain all week."}
    history: list[Any] = [*messages, choice.message, result]
    answer = chat.create(messages=history, tools=tools, **{**common, "max_tokens": 16})
    assert answer.choices[0].message.content, answer

    scoring = {**common, "n": 2, "logprobs": True, "stop": " "}
    with chat.stream(messages=question, **scoring) as scored:
        pieced = [c.logprobs for c in scored.get_final_completion().choices]
    expected = [c.logprobs for c in chat.create(messages=question, **scoring).choices]
    assert all(expected) and pieced == expected, (pieced, expected)
    print(city, call.function.parsed_arguments, sep="\n")


if __name__ == "__main__":
    main()
