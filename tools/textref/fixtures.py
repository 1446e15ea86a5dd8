"""Writes the small tokenizers and the expected values that the tests of internal/hf read."""

import json
import random
import tempfile
from pathlib import Path
from typing import Any

from reference import encodings, renderings
from samples import ODDITIES, PHRASES, conversations
from templates import CASES, rendered_cases
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoTokenizer

Json = dict[str, Any]
HF = Path(__file__).parents[2] / "internal/hf"
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CASED = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lo}\p{M}]*[\p{Ll}\p{Lo}\p{M}]+|\p{Lu}+|\p{N}|\s+(?!\S)"


def train(byte_level: bool) -> Json:
    """Trains across word boundaries, so that a wrong split shows in the ids."""
    tokenizer = Tokenizer(models.BPE())
    texts = [*PHRASES, *["".join(ODDITIES)] * 2]
    if byte_level:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(
            add_prefix_space=False, use_regex=False
        )
        trainer = trainers.BpeTrainer(
            vocab_size=480, initial_alphabet=pre_tokenizers.ByteLevel.alphabet()
        )
    else:
        texts = [text.replace(" ", "▁") for text in texts]
        specials = ["<unk>", *(f"<0x{b:02X}>" for b in range(256))]
        trainer = trainers.BpeTrainer(vocab_size=680, special_tokens=specials)
    tokenizer.train_from_iterator(texts, trainer)
    file: Json = json.loads(tokenizer.to_str())
    file["model"].update(byte_fallback=not byte_level, fuse_unk=not byte_level)
    file["model"]["unk_token"] = None if byte_level else "<unk>"
    file["added_tokens"] = []
    return file


def added(base: Json, *tokens: tuple[str, str]) -> list[Json]:
    flags = ["special", "normalized", "single_word", "lstrip", "rstrip"]
    first = len(base["model"]["vocab"])
    return [
        {
            "id": first + i,
            "content": content,
            **{flag: flag in on.split() for flag in flags},
        }
        for i, (content, on) in enumerate(tokens)
    ]


def step(kind: str, **settings: Any) -> Json:
    return {"type": kind, **settings}


def byte_level(prefix: bool = False, regex: bool = False) -> Json:
    return step(
        "ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=regex
    )


def split(pattern: Json, behavior: str = "Isolated", invert: bool = False) -> Json:
    return step("Split", pattern=pattern, behavior=behavior, invert=invert)


def words(*steps: Json) -> Json:
    return {"pre_tokenizer": step("Sequence", pretokenizers=list(steps))}


def framed(token: Json) -> Json:
    name = token["content"]
    single = [
        {"SpecialToken": {"id": name, "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    ]
    tokens = {name: {"id": name, "ids": [token["id"]], "tokens": [name]}}
    return {
        "post_processor": step(
            "TemplateProcessing", single=single, pair=single, special_tokens=tokens
        )
    }


def variants(bytes_base: Json, chars_base: Json) -> dict[str, tuple[str, Json]]:
    """Returns each family's pipeline, as a base file and the keys that replace its own."""
    odd = [
        ("<|a", ""),
        ("<L>", "lstrip"),
        ("<R>", "rstrip"),
        ("fox j", "single_word"),
        ("é x", "normalized"),
    ]
    mark = step("Replace", pattern={"String": " "}, content="▁")
    metaspace = step("Metaspace", replacement="▁", prepend_scheme="always", split=True)
    unstripped = step("Sequence", decoders=chars_base["decoder"]["decoders"][:-1])
    of_bytes = {
        "smollm2": words(
            step("Digits", individual_digits=True), byte_level(regex=True)
        ),
        "prefix-space": words(
            step("Digits", individual_digits=False), byte_level(prefix=True, regex=True)
        ),
        "llama3": {
            **words(split({"Regex": LLAMA3}), byte_level()),
            **framed(bytes_base["added_tokens"][0]),
            "model": {"ignore_merges": True},
        },
        "qwen": {
            **words(split({"Regex": LLAMA3.replace("{1,3}", "")}), byte_level()),
            "normalizer": step("NFC"),
        },
        "other-pattern": {
            **words(split({"Regex": CASED}), byte_level()),
            "normalizer": step("NFKC"),
        },
        "added-tokens": {
            "normalizer": step("NFC"),
            "added_tokens": added(bytes_base, ("<|a|>", "special"), *odd),
        },
        "behaviors": words(
            split({"Regex": r"[.\-=]"}, "Contiguous"),
            split({"String": "\n"}, "Removed"),
            split({"String": " "}, "MergedWithPrevious"),
            split({"Regex": r"\p{L}+"}, "MergedWithNext", invert=True),
            byte_level(),
        ),
    }
    of_chars = {
        "llama2": {
            "normalizer": step(
                "Sequence", normalizers=[step("Prepend", prepend="▁"), mark]
            )
        },
        "mistral": {
            "pre_tokenizer": {**metaspace, "prepend_scheme": "first", "split": False}
        },
        "gemma3": {
            "normalizer": mark,
            **words(split({"String": " "}, "MergedWithPrevious")),
            "decoder": unstripped,
        },
        "no-fallback": {
            "pre_tokenizer": metaspace,
            "decoder": metaspace,
            "model": {"byte_fallback": False},
        },
    }
    return {
        **{name: ("bytes", patch) for name, patch in of_bytes.items()},
        **{name: ("chars", patch) for name, patch in of_chars.items()},
    }


def write(path: Path, value: Any) -> None:
    """Writes a list with one item on each line."""
    items = value if isinstance(value, list) else [value]
    text = ",\n".join(
        json.dumps(item, ensure_ascii=False, separators=(",", ":")) for item in items
    )
    path.write_text(f"[\n{text}\n]\n" if isinstance(value, list) else text + "\n")


def write_tokenizers() -> Json:
    bytes_base, chars_base = train(byte_level=True), train(byte_level=False)
    specials = [
        (name, "special") for name in ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
    ]
    markers = [
        (name, "") for name in ("<tool_call>", "</tool_call>", "<think>", "</think>")
    ]
    bytes_base.update(
        added_tokens=added(bytes_base, *specials, *markers), decoder=byte_level()
    )
    chars_base["added_tokens"] = added(
        chars_base, ("<s>", "special"), ("</s>", "special"), ("[INST]", "normalized")
    )
    unmark = step("Replace", pattern={"String": "▁"}, content=" ")
    strip = step("Strip", content=" ", start=1, stop=0)
    chars_base["decoder"] = step(
        "Sequence", decoders=[unmark, step("ByteFallback"), step("Fuse"), strip]
    )
    chars_base.update(framed(chars_base["added_tokens"][0]))
    chars_base["model"]["merges"] = [
        " ".join(pair) for pair in chars_base["model"]["merges"]
    ]
    bases = {"bytes": bytes_base, "chars": chars_base}

    out = HF / "tokenizer/testdata"
    families = []
    for name, (base, patch) in variants(bytes_base, chars_base).items():
        file = {
            **bases[base],
            **patch,
            "model": {**bases[base]["model"], **patch.get("model", {})},
        }
        cases = encodings(Tokenizer.from_str(json.dumps(file)), 60)
        families.append({"name": name, "base": base, "patch": patch, "cases": cases})
    write(out / "families.json", families)
    for name, file in bases.items():
        write(out / f"{name}.json", file)

    # Random ids cut characters at every place.
    rng, tokenizer = random.Random(0), Tokenizer.from_str(json.dumps(bytes_base))
    broken = [rng.choices(range(490), k=12) for _ in range(100)]
    write(
        out / "broken.json",
        [{"ids": ids, "decoded": tokenizer.decode(ids, False)} for ids in broken],
    )
    return {**bytes_base, **variants(bytes_base, chars_base)["qwen"][1]}


def save(folder: Path, files: Json) -> Path:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (folder / name).write_text(content)
        else:
            write(folder / name, content)
    return folder


def spellings(first_free_id: int) -> dict[str, Json]:
    """Returns ways in which a folder can keep its template and special tokens."""
    template, other = (
        "{{ bos_token }}{{ messages[0].content }}<new>{{ eos_token }}{{ image_token }}",
        "other",
    )
    named = [
        {"name": "default", "template": template},
        {"name": "tool_use", "template": "{{ tools | length }}"},
    ]
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "<|im_end|>",
        "chat_template": template,
    }
    token = {
        "content": "<|im_start|>",
        "lstrip": False,
        "normalized": False,
        "rstrip": False,
        "single_word": False,
    }
    new = {str(first_free_id): {**token, "content": "<new>", "special": False}}
    old_map = {
        "special_tokens_map.json": {"bos_token": token, "eos_token": "<|endoftext|>"}
    }

    def folder(files: Json, **keys: Any) -> Json:
        return {"tokenizer_config.json": {**config, **keys}, **files}

    return {
        "template in the config": folder({}, bos_token=None, add_bos_token=False),
        "template file wins": folder(
            {"chat_template.jinja": template + "\n"}, chat_template=other
        ),
        "named templates": folder({}, chat_template=named),
        "named template files": folder(
            {
                "chat_template.jinja": template,
                "additional_chat_templates/tool_use.jinja": other,
            }
        ),
        "token as an object": folder({}, bos_token={"__type": "AddedToken", **token}),
        "special tokens map": folder(old_map),
        "stale special tokens map": folder(old_map, added_tokens_decoder=new),
        "new special token": folder({}, additional_special_tokens=["<new>"]),
        "named extra token": folder({}, extra_special_tokens={"image_token": "<new>"}),
    }


def main() -> None:
    tokenizer = write_tokenizers()
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<|endoftext|>",
        "eos_token": "<|im_end|>",
    }
    base = {"tokenizer.json": tokenizer, "tokenizer_config.json": config}
    chatml = (HF / "chat/testdata/chatml.jinja").read_text()
    save(HF / "text/texttest/model", {**base, "chat_template.jinja": chatml})

    def render(template: str, requests: list[Json]) -> list[Json]:
        with tempfile.TemporaryDirectory() as temp:
            return renderings(
                save(Path(temp), {**base, "chat_template.jinja": template}), requests
            )

    hello = {"messages": [{"role": "user", "content": "Hi"}]}
    cases: list[Json] = []
    for path in sorted((HF / "chat/testdata").glob("*.jinja")):
        cases += [
            {"file": path.name, **case}
            for case in render(path.read_text(), conversations())
        ]
    write(HF / "chat/testdata/prompts.json", cases)
    CASES.write_text(rendered_cases(), encoding="utf-8")

    folders = []
    for name, files in spellings(tokenizer["added_tokens"][-1]["id"] + 1).items():
        with tempfile.TemporaryDirectory() as temp:
            folder = save(Path(temp), {"tokenizer.json": tokenizer, **files})
            plain, tools = (
                case["prompt"]
                for case in renderings(folder, [hello, {**hello, "tools": [{}]}])
            )
            loaded = AutoTokenizer.from_pretrained(folder)
            ids = loaded.encode(plain)
            expected = {
                "ids": ids,
                "visible": loaded.decode(ids, skip_special_tokens=True),
                "with_tools": tools,
            }
            folders.append({"name": name, "files": files, **expected})
    write(HF / "text/testdata/folders.json", folders)


if __name__ == "__main__":
    main()
