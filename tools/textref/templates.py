"""Prints, as JSON, what transformers makes of many templates.

Usage: templates.py published FOLDER | small
"""

import json
import re
import sys
from datetime import datetime
from pathlib import Path
from types import CodeType
from typing import Any

import expressions
from random_templates import Writer
from samples import LAST_PART, agent_conversations, conversations, spellings
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast
from transformers.utils import chat_template_utils

CASES = Path(__file__).parents[2] / "internal/hf/jinja/testdata/cases.txt"
ARROW = " ⟹ "


class FixedClock:
    @staticmethod
    def now() -> datetime:
        return datetime(2025, 3, 7, 14, 5, 9)


def render(source: str, variables: dict[str, Any]) -> str | None:
    """Returns None if the template fails."""
    try:
        return str(
            chat_template_utils._compile_jinja_template(source).render(variables)
        )
    except Exception:  # noqa: BLE001
        return None


def rendered_cases() -> str:
    """Returns the file of cases, with Jinja2's results."""
    lines = []
    for line in CASES.read_text(encoding="utf-8").splitlines():
        if line and not line.startswith("# "):
            source = line.partition(ARROW)[0]
            text = render(source.replace("⏎", "\n"), {"given": "G"})
            result = "error" if text is None else json.dumps(text, ensure_ascii=False)
            line = source + ARROW + result
        lines.append(line + "\n")
    return "".join(lines)


def evaluated() -> dict[str, Any]:
    """Tries each expression with every value, or pair of values, as a and b, and whole templates."""
    values = [compile(value, "value", "eval") for value in expressions.VALUES]

    def text(source: str, **variables: CodeType) -> str | None:
        # Each gets fresh values, because the filter indent changes a list that it fails on.
        names = {"missing": expressions.MISSING}
        return render(source, {name: eval(v, names) for name, v in variables.items()})

    results = {}
    for source in expressions.UNARY:
        results[source] = [text(source, a=a) for a in values]
    for source in expressions.BINARY:
        results[source] = [text(source, a=a, b=b) for a in values for b in values]
    writer = Writer(seed=0)
    sources = [writer.template() for _ in range(1000)]
    return {
        "values": expressions.VALUES,
        "results": results,
        "cases": rendered_cases(),
        "random": {source: render(source, {"given": "G"}) for source in sources},
    }


def published(folder: Path) -> dict[str, Any]:
    """Renders each conversation with each template; a prompt is None where that fails."""
    tokenizer = PreTrainedTokenizerFast(  # type: ignore[no-untyped-call, unused-ignore]
        tokenizer_object=Tokenizer(models.BPE()),
        bos_token="<|endoftext|>",
        eos_token="<|im_end|>",
    )

    def prompt(source: str, request: dict[str, Any]) -> Any:
        options = {**request, **request.get("kwargs", {})}
        options.pop("kwargs", None)
        try:
            return tokenizer.apply_chat_template(
                options.pop("messages"), chat_template=source, tokenize=False, **options
            )
        except Exception:  # noqa: BLE001
            return None

    def prompt_or_respelt(
        source: str, request: dict[str, Any], respelt: dict[str, Any]
    ) -> Any:
        """Baton respells a message for a template that fails on it, drops its parts or prints them."""
        text = prompt(source, request)
        if text is None or re.search(r"""type\\?['"]: \\?['"]text""", text):
            return prompt(source, respelt)
        if LAST_PART in str(request) and LAST_PART not in text:
            return prompt(source, respelt)
        return text

    plain, pairs = conversations() + agent_conversations(), spellings()
    prompts = {}
    for path in sorted(folder.rglob("*.jinja")):
        source = path.read_text(encoding="utf-8")
        prompts[str(path)] = [prompt(source, request) for request in plain] + [
            prompt_or_respelt(source, *pair) for pair in pairs
        ]
    return {"requests": plain + [request for request, _ in pairs], "prompts": prompts}


def main() -> None:
    chat_template_utils.datetime = FixedClock  # type: ignore[attr-defined, assignment, misc, unused-ignore]
    is_published = sys.argv[1] == "published"
    print(json.dumps(published(Path(sys.argv[2])) if is_published else evaluated()))


if __name__ == "__main__":
    main()
