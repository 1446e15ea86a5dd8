"""Ask a Baton router one question through the stock openai client, streamed and not.

Prints what came back as JSON, for the Go test that runs this script to judge.
"""

import json
import sys

from openai import OpenAI
from openai.types.chat import ChatCompletionMessageParam


def main(url: str, question: str) -> None:
    client = OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)
    model = client.models.list().data[0].id
    messages: list[ChatCompletionMessageParam] = [{"role": "user", "content": question}]

    chunks = list(
        client.chat.completions.create(
            model=model,
            messages=messages,
            temperature=0,
            max_tokens=60,
            stream=True,
            stream_options={"include_usage": True},
            extra_body={"return_timings": True},
        )
    )
    whole = client.chat.completions.create(
        model=model, messages=messages, temperature=0, max_tokens=60
    )

    last = chunks[-1].model_dump()
    report = {
        "model": model,
        "deltas": [
            choice.delta.content
            for chunk in chunks
            for choice in chunk.choices
            if choice.delta.content
        ],
        "whole": whole.choices[0].message.content,
        "usage": last["usage"],
        "timings": last["timings"],
    }
    json.dump(report, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
