"""Writes random templates, which mix scopes, operators and white space."""

import random
import re
from collections.abc import Callable

NAMES = ["a", "b", "given"]
ATOMS = [
    *NAMES,
    *NAMES,
    *[
        "0",
        "1",
        "1.5",
        "''",
        "'x'",
        "none",
        "true",
        "[1,2]",
        "{'k':1}",
        "n.v",
        "loop.index",
    ],
]
SPACES = ["", "", "", " ", "\t", "\n", " \n", "\n  ", "\n\n"]
SIGNS = ["", "", "-", "+"]

# Each letter in angle brackets is filled in: a Name, an Expression, a Body, or a Loop's body.
# A body in a Macro is outside any loop. Square brackets are tags.
EXPRESSIONS = [
    *(
        f"<E> {word} <E>"
        for word in ["~", "or", "and", "==", "in", "not in", "+", "*", "<"]
    ),
    *(
        f"<E>|{name}"
        for name in ["string", "length", "default(3)", "trim", "list", "tojson"]
    ),
    *["<E> if <E> else <E>", "not <E>", "(<E>)", "<E> is defined", "<E> is not string"],
]
SIMPLE = [
    *["{{ <E> }}.", "{{- <E> }}", "{{ <E> -}}", "{{ <N> }}", "{# c #}", "{#- c +#}"],
    *["[set <N> = <E>]", "[set <N> = 7]", "[set n.v = <E>]", "{% raw %} r [endraw]"],
]
IN_LOOP = ["[if <E>][break][endif]", "[if <E>][continue][endif]"]
NESTED = [
    "[if <E>]<B>[endif]",
    "[if <E>]<B>[elif <E>]<B>[else]<B>[endif]",
    "[for <N> in (0, 1, 2)]<L>[endfor]",
    "[for i in <N>]<L>[else]<B>[endfor]",
    "[for <N> in (0, 1, 2) if (<E>)]<L>[else]<B>[endfor]",
    "[macro m(<N>=<E>)]<M>[endmacro][set <N> = 8]{{ m() }}",
    "[with <N> = <E>]<B>[endwith]",
    "[set <N>]<B>[endset]",
    "[filter upper]<B>[endfilter]",
    "[generation]<M>[endgeneration]",
]


class Writer:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)

    def template(self) -> str:
        return "{% set n = namespace(v=0) %}" + self.body(depth=3, in_loop=False)

    def body(self, depth: int, in_loop: bool) -> str:
        forms = SIMPLE + (IN_LOOP if in_loop else []) + (NESTED if depth else [])
        chosen = self.random.choices(forms, k=self.random.randint(1, 3))
        return "".join(self.fill(form, depth - 1, in_loop) for form in chosen)

    def expression(self) -> str:
        if self.random.random() < 0.75:
            return self.random.choice(ATOMS)
        return self.fill(self.random.choice(EXPRESSIONS), 0, False)

    def fill(self, form: str, depth: int, in_loop: bool) -> str:
        pick = self.random.choice
        fillers: dict[str, Callable[[], str]] = {
            "<N>": lambda: pick(NAMES),
            "<E>": self.expression,
            "<B>": lambda: self.body(depth, in_loop),
            "<L>": lambda: self.body(depth, True),
            "<M>": lambda: self.body(depth, False),
            "[": lambda: pick(SPACES) + "{%" + pick(SIGNS) + " ",
            "]": lambda: " " + pick(SIGNS) + "%}" + pick(SPACES),
        }
        return re.sub(r"<[A-Z]>|[\[\]]", lambda found: fillers[found[0]](), form)
