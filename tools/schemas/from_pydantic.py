"""Prints the JSON schemas that Pydantic emits for typical models."""

import datetime
import decimal
import enum
import fractions
import ipaddress
import json
import uuid
from typing import Annotated, Any, Literal

from pydantic import (
    UUID5,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    IPvAnyNetwork,
)


class Unit(enum.StrEnum):
    CELSIUS = "°C"
    QUOTED = 'a "b" <c>'


class Person(BaseModel):
    model_config = ConfigDict(extra="forbid")
    name: str = Field(min_length=2, max_length=9)
    age: int = Field(ge=0, le=130)
    unit: Unit = Field(description="A reference with a sibling")
    nickname: str | None = None
    tags: list[str] = Field(default=[], min_length=1, max_length=3)


class Numbers(BaseModel):
    share: float = Field(gt=0, lt=1)
    offset: float = Field(ge=-2.5, lt=1000)
    tiny: float = Field(gt=1e-30, le=2e-30)
    debt: int = Field(lt=-17)
    even: int = Field(multiple_of=6, gt=-100)
    anything: float
    price: decimal.Decimal


class Tree(BaseModel):
    value: Literal[1, 12, "x", True] | None
    children: list["Tree"] = Field(max_length=2)
    parent: "Tree | None" = None


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog", "wolf"] = "dog"


class Containers(BaseModel):
    pet: Cat | Dog = Field(discriminator="kind")
    pair: tuple[int, bool]
    scores: dict[str, float] = Field(max_length=2)
    by_unit: dict[Unit, int]
    by_code: dict[Annotated[str, Field(pattern="^[A-Z]{2}$")], bool]
    extra: Any


class Strings(BaseModel):
    when: datetime.datetime
    day: datetime.date
    clock: datetime.time
    wait: datetime.timedelta
    id: uuid.UUID
    v4: ipaddress.IPv4Address
    v6: ipaddress.IPv6Address
    site: HttpUrl
    code: str = Field(pattern=r"^[A-Z]{2}-\d{3,}$", max_length=7)
    inside: str = Field(pattern=r"[^\s\d]é|\\\"", max_length=5)


class Sets(BaseModel):
    tags: set[str] = Field(max_length=3)
    digits: set[Annotated[int, Field(ge=0, le=3)]] = Field(min_length=3)
    units: frozenset[Unit]
    points: set[tuple[bool, float]] = Field(max_length=3)
    votes: dict[Annotated[str, Field(max_length=1)], bool] = Field(min_length=2)


class Measures(BaseModel):
    price: float = Field(multiple_of=0.01, gt=0, lt=100)
    share: float = Field(multiple_of=0.125, ge=-1, le=1)
    size: int = Field(multiple_of=1024)
    ratio: fractions.Fraction
    id: UUID5
    network: IPvAnyNetwork
    data: Base64Bytes
    word: str = Field(pattern=r"^\w+\b!?$", max_length=5)


if __name__ == "__main__":
    models: list[type[BaseModel]] = [Person, Numbers, Tree, Containers, Strings]
    models += [Sets, Measures]
    lines = [
        f'"{model.__name__}": {json.dumps(model.model_json_schema())}'
        for model in models
    ]
    print("{\n" + ",\n".join(lines) + "\n}")
