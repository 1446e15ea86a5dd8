"""Prints, as JSON, what Hugging Face's libraries make of a model's folder.

Usage: reference.py encode|chat|speed FOLDER
"""

import json
import random
import sys
import time
from pathlib import Path
from typing import Any

from samples import PHRASES, conversations, mixed_texts
from tokenizers import Tokenizer


def encodings(tokenizer: Tokenizer, count: int) -> list[dict[str, Any]]:
    """Encodes and decodes mixed texts."""
    added = [
        token.content
        for _, token in sorted(tokenizer.get_added_tokens_decoder().items())
    ]
    cases = []
    for i, text in enumerate(mixed_texts(count, added)):
        special = i % 2 == 0
        ids = tokenizer.encode(text, add_special_tokens=special).ids
        case = {"text": text, "special": special, "ids": ids}
        if (decoded := tokenizer.decode(ids, skip_special_tokens=special)) != text:
            case["decoded"] = decoded
        cases.append(case)
    return cases


def renderings(folder: Path, requests: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Renders each request; the prompt is None where the template refuses it."""
    from jinja2 import TemplateError
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    cases = []
    for request in requests:
        options = {
            key: value
            for key, value in request.items()
            if key not in ("messages", "kwargs")
        }
        try:
            prompt = tokenizer.apply_chat_template(
                request["messages"],
                tokenize=False,
                **options,
                **request.get("kwargs", {}),
            )
        except TemplateError:
            prompt = None
        cases.append({**request, "prompt": prompt})
    return cases


def speed(tokenizer: Tokenizer) -> dict[str, Any]:
    """Times the fastest call that gives ids, on prompts of about 4 kB, best of five."""
    rng = random.Random(0)
    words = (Path(__file__).parents[2] / "LICENSE").read_text().split() + " ".join(
        PHRASES
    ).split()
    texts = [" ".join(rng.choices(words, k=600)) for _ in range(50)]
    best = float("inf")
    for _ in range(5):
        start = time.perf_counter()
        for text in texts:
            tokenizer.encode_batch_fast([text])
        best = min(best, time.perf_counter() - start)
    return {"texts": texts, "seconds": best}


def main() -> None:
    command, folder = sys.argv[1], Path(sys.argv[2])
    result: Any
    if command == "chat":
        result = renderings(folder, conversations())
    else:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        result = speed(tokenizer) if command == "speed" else encodings(tokenizer, 5000)
    json.dump(result, sys.stdout)


if __name__ == "__main__":
    main()
