"""The tool loop with the openai package's responses."""

from typing import Any

from loop import QUESTION, run_tool, tell, with_each_model
from openai import OpenAI
from strict_tools import TOOLS


def loop(model: str) -> str:
    responses = OpenAI().responses
    items: list[Any] = [{"role": "user", "content": QUESTION}]
    tools: list[Any] = TOOLS
    while True:
        with responses.stream(model=model, input=items, tools=tools) as stream:
            for event in stream:
                if event.type == "response.reasoning_text.delta":
                    tell(reasoning=event.delta)
                elif event.type == "response.output_text.delta":
                    tell(text=event.delta)
                elif event.type == "response.function_call_arguments.delta":
                    tell(arguments=event.delta)
            response = stream.get_final_response()
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return response.output_text
        items += response.output
        for call in calls:
            result = run_tool(call.name, call.arguments)
            items.append(
                {
                    "type": "function_call_output",
                    "call_id": call.call_id,
                    "output": result,
                }
            )


if __name__ == "__main__":
    with_each_model(loop)
