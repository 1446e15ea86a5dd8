"""The two tools as Pydantic models, from which the openai package makes strict schemas."""

import openai
from pydantic import BaseModel


class Tide(BaseModel):
    port: str


class Clock(BaseModel):
    zone: str


TOOLS = [
    openai.pydantic_function_tool(Tide, name="tide"),
    openai.pydantic_function_tool(Clock, name="clock"),
]
