"""What the tool loops share: the question, the two tools, and the way to tell the test."""

import json
import sys
from collections.abc import Callable

QUESTION = "How long is it until high water at Oban?"


def tell(**piece: str | None) -> None:
    """Prints a piece of the transcript at once, because the test acts on it."""
    print(json.dumps(piece), flush=True)


def tide(port: str) -> str:
    """Gives the time of the next high water at a port."""
    tell(ran=f"tide({port})")
    return "14:05"


def clock(zone: str) -> str:
    """Gives the time in a time zone."""
    tell(ran=f"clock({zone})")
    return "09:35"


def run_tool(name: str, arguments: str) -> str:
    tools: dict[str, Callable[..., str]] = {"tide": tide, "clock": clock}
    return tools[name](**json.loads(arguments))


def with_each_model(loop: Callable[[str], str | None]) -> None:
    for model in sys.argv[1:]:
        tell(model=model)
        tell(answer=loop(model))
