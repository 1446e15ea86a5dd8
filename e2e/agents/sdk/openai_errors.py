"""The body of OpenAI's errors, for which its package has only the inner type."""

from openai.types import ErrorObject
from pydantic import BaseModel


class ErrorBody(BaseModel, extra="forbid"):
    error: ErrorObject
