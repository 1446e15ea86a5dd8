"""The tool loop with the openai package's chat completions."""

from typing import Any

from loop import QUESTION, run_tool, tell, with_each_model
from openai import OpenAI
from strict_tools import TOOLS


def loop(model: str) -> str | None:
    chat = OpenAI().chat.completions
    messages: list[Any] = [{"role": "user", "content": QUESTION}]
    while True:
        with chat.stream(model=model, messages=messages, tools=TOOLS) as stream:
            for event in stream:
                if event.type == "chunk":
                    delta = event.chunk.choices[0].delta
                    tell(reasoning=getattr(delta, "reasoning_content", None))
                elif event.type == "content.delta":
                    tell(text=event.delta)
                elif event.type == "tool_calls.function.arguments.delta":
                    tell(arguments=event.arguments_delta)
            message = stream.get_final_completion().choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = run_tool(call.function.name, call.function.arguments)
            messages.append(
                {"role": "tool", "tool_call_id": call.id, "content": result}
            )


if __name__ == "__main__":
    with_each_model(loop)
