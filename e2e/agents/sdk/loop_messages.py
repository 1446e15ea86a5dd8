"""The tool loop with the anthropic package's tool runner."""

from anthropic import Anthropic, beta_tool
from loop import QUESTION, clock, tell, tide, with_each_model


def loop(model: str) -> str:
    runner = Anthropic().beta.messages.tool_runner(
        model=model,
        max_tokens=1024,
        messages=[{"role": "user", "content": QUESTION}],
        tools=[beta_tool(tide), beta_tool(clock)],
        stream=True,
    )
    for stream in runner:
        for event in stream:
            if event.type == "thinking":
                tell(reasoning=event.thinking)
            elif event.type == "text":
                tell(text=event.text)
            elif event.type == "input_json":
                tell(arguments=event.partial_json)
    blocks = runner.until_done().content
    return "".join(block.text for block in blocks if block.type == "text")


if __name__ == "__main__":
    with_each_model(loop)
