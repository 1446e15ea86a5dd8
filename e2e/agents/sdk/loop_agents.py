"""The tool loop with OpenAI's Agents SDK."""

import asyncio

from agents import Agent, Runner, function_tool
from loop import QUESTION, clock, tell, tide, with_each_model


async def loop(model: str) -> str:
    agent = Agent(
        name="Harbour master",
        instructions="Be brief.",
        model=model,
        tools=[function_tool(tide), function_tool(clock)],
    )
    run = Runner.run_streamed(agent, QUESTION)
    async for event in run.stream_events():
        if event.type != "raw_response_event":
            continue
        if event.data.type == "response.reasoning_text.delta":
            tell(reasoning=event.data.delta)
        elif event.data.type == "response.output_text.delta":
            tell(text=event.data.delta)
        elif event.data.type == "response.function_call_arguments.delta":
            tell(arguments=event.data.delta)
    return run.final_output_as(str, raise_if_incorrect_type=True)


if __name__ == "__main__":
    # The SDK keeps its connections, so all runs share one event loop.
    with asyncio.Runner() as runner:
        with_each_model(lambda model: runner.run(loop(model)))
