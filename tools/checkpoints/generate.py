"""Write the tiny random checkpoints of internal/model/modeltest, and what transformers computes from them.

Each config.json is written as spelt here, not as transformers would save it, and the
expected values come from loading the finished folder.
"""

import argparse
import json
import shutil
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from families import FAMILIES, Config, Family
from family_weights import Weights, family_weights
from routing import close_calls
from safetensors.torch import save_file
from text import VOCAB, write_json, write_text_files
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

TESTDATA = Path(__file__).resolve().parents[2] / "internal/model/modeltest/testdata"
PROMPT_TOKENS = 200
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REAL_CHAT = [
    {
        "role": "user",
        "content": "Explain a relay race to a child, then say 'thank you' in French and in 日本語.",
    },
    {
        "role": "assistant",
        "content": "Four friends share one race. Each runs 100 metres and passes a stick, called a baton, to the "
        "next. If the baton falls, the team loses time, so they practise the handover again and again. "
        "In French you say merci, and in Japanese you say ありがとう.",
    },
]

SHAPE: Config = {
    "vocab_size": VOCAB,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}


@dataclass
class Variant:
    architecture: str
    config: Config
    dtype: torch.dtype = torch.bfloat16
    shards: int = 1


def llama(**keys: Any) -> Config:
    return {"model_type": "llama", **SHAPE, **keys}


VARIANTS = {
    "llama": Variant(
        "LlamaForCausalLM",
        llama(
            num_attention_heads=4,
            num_key_value_heads=2,
            rope_theta=10000.0,
            tie_word_embeddings=False,
        ),
    ),
    "llama3-rope": Variant(
        "LlamaForCausalLM",
        llama(
            rope_theta=500000.0,
            rope_scaling={
                "rope_type": "llama3",
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 128,
            },
        ),
        shards=3,
    ),
    "llama-yarn": Variant(
        "LlamaForCausalLM",
        llama(
            rope_parameters={
                "rope_type": "yarn",
                "rope_theta": 20000.0,
                "factor": 16.0,
                "original_max_position_embeddings": 256,
            }
        ),
        dtype=torch.float16,
    ),
    "llama-linear-bias": Variant(
        "LlamaForCausalLM",
        llama(
            num_hidden_layers=1,
            attention_bias=True,
            mlp_bias=True,
            rope_scaling={"type": "linear", "factor": 4.0},
        ),
        dtype=torch.float32,
    ),
    "qwen2": Variant(
        "Qwen2ForCausalLM",
        {
            "model_type": "qwen2",
            **SHAPE,
            "rope_theta": 1e6,
            "sliding_window": 32,
            "use_sliding_window": False,
        },
    ),
    "qwen2-window": Variant(
        "Qwen2ForCausalLM",
        {
            "model_type": "qwen2",
            **SHAPE,
            "sliding_window": 24,
            "use_sliding_window": True,
            "max_window_layers": 1,
        },
    ),
    "qwen3": Variant(
        "Qwen3ForCausalLM", {"model_type": "qwen3", **SHAPE, "rope_theta": 1e6}
    ),
    "qwen3-moe": Variant(
        "Qwen3MoeForCausalLM",
        {
            "model_type": "qwen3_moe",
            **SHAPE,
            "num_hidden_layers": 3,
            "mlp_only_layers": [1],
            "num_experts": 4,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 32,
            "norm_topk_prob": True,
        },
    ),
    "mistral": Variant(
        "MistralForCausalLM", {"model_type": "mistral", **SHAPE, "sliding_window": 32}
    ),
    "gemma3": Variant(
        "Gemma3ForCausalLM",
        {
            "model_type": "gemma3_text",
            **SHAPE,
            "num_hidden_layers": 3,
            "sliding_window": 40,
            "sliding_window_pattern": 2,
            "query_pre_attn_scalar": 48,
            "rope_theta": 100000.0,
            "rope_local_base_freq": 1000.0,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
    ),
}


def draw(
    name: str, shape: torch.Size, gemma: bool, rng: torch.Generator
) -> torch.Tensor:
    """Unlike transformers' own initialization, these scales let every tensor move the logits."""
    noise = torch.randn(shape, generator=rng)
    if "norm" in name:
        return 0.25 * noise + (0 if gemma else 1)
    if name.endswith("bias"):
        return 0.3 * noise
    gain = 1.0
    if any(part in name for part in ("q_proj", "k_proj", "embed_tokens", "lm_head")):
        gain = 1.5  # peaked attention and peaked logits
    if "embed_tokens" in name and gemma:
        gain = 0.8  # the model scales it up, and would otherwise only repeat its input
    if name.endswith("mlp.gate.weight"):
        gain = 2.0
    scale: float = gain / shape[-1] ** 0.5
    return scale * noise


def random_weights(folder: Path, rng: torch.Generator) -> Weights:
    config = AutoConfig.from_pretrained(folder)
    weights: Weights = {}
    for name, parameter in AutoModelForCausalLM.from_config(config).named_parameters():
        value = draw(name, parameter.shape, config.model_type == "gemma3_text", rng)
        prefix, _, last = name.rpartition(".")
        if not prefix.endswith("experts"):
            weights[name] = value
            continue
        # Published checkpoints store each expert's matrices apart.
        parts = ["gate_proj", "up_proj"] if last == "gate_up_proj" else [last]
        for expert, matrix in enumerate(value):
            for part, rows in zip(parts, matrix.chunk(len(parts)), strict=True):
                weights[f"{prefix}.{expert}.{part}.weight"] = rows
    return weights


def save_weights(folder: Path, weights: Weights, variant: Variant) -> None:
    stored = {name: value.to(variant.dtype).clone() for name, value in weights.items()}
    if variant.shards == 1:
        save_file(stored, folder / "model.safetensors", {"format": "pt"})
        return
    files = [
        f"model-{i + 1:05}-of-{variant.shards:05}.safetensors"
        for i in range(variant.shards)
    ]
    placed = {name: files[i % len(files)] for i, name in enumerate(stored)}
    for file in files:
        save_file(
            {name: stored[name] for name in stored if placed[name] == file},
            folder / file,
            {"format": "pt"},
        )
    write_json(
        folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": placed}
    )


def load(source: str | Path, dtype: torch.dtype) -> Any:
    config = AutoConfig.from_pretrained(source)
    options: dict[str, Any] = {}
    if getattr(config, "quantization_config", {}).get("quant_method") == "mxfp4":
        options["quantization_config"] = transformers.Mxfp4Config(dequantize=True)
    model, report = getattr(transformers, config.architectures[0]).from_pretrained(
        source,
        dtype=dtype,
        attn_implementation="eager",
        use_kernels=False,
        output_loading_info=True,
        **options,
    )
    unused = {name for family in FAMILIES.values() for name in family.unused}
    if any(set(names) - unused for names in report.values()):
        raise SystemExit(f"{source} does not load cleanly: {report}")
    if options:
        for name, parameter in model.named_parameters():
            if ".experts." in name:  # MXFP4 is always unpacked to BF16
                parameter.data = parameter.data.to(dtype)
    return model


def random_prompt(folder: Path, rng: torch.Generator) -> list[int]:
    """Draw tokens, again wherever the choice of experts is so close that rounding could change it."""
    model = load(folder, torch.float32)
    tokens = torch.randint(VOCAB, (PROMPT_TOKENS,), generator=rng)
    while (close := close_calls(model, tokens)).any():
        tokens[close] = torch.randint(VOCAB, (int(close.sum()),), generator=rng)
    return list(tokens.tolist())


def write_expected(
    name: str, source: str | Path, tokens: list[int], into: Path = TESTDATA
) -> None:
    ids = torch.tensor(tokens)
    exact, rough = (
        load(source, dtype)(ids[None]).logits[0, :-1].float().log_softmax(-1)
        for dtype in (torch.float32, torch.bfloat16)
    )
    best = exact.argmax(-1)
    columns = torch.stack([ids[1:], best], dim=1)
    values = exact.gather(1, columns)
    error = (rough.gather(1, columns) - values).abs()
    expected = {
        "version": 1,
        "transformers": transformers.__version__,
        "tokens": tokens,
        "next_logprobs": [round(x, 5) for x in values[:, 0].tolist()],
        "best_tokens": best.tolist(),
        "best_logprobs": [round(x, 5) for x in values[:, 1].tolist()],
        "bf16_max_error": round(error.max().item(), 5),
        "bf16_mean_error": round(error.mean().item(), 5),
    }
    lines = ",\n".join(
        f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items()
    )
    (into / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")
    print(
        f"{name}: {len(best.unique())} distinct best tokens, BF16 error up to {error.max():.3f}"
    )


def start_folder(name: str, source: Variant | Family) -> tuple[Path, torch.Generator]:
    folder = TESTDATA / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    write_json(
        folder / "config.json",
        {"architectures": [source.architecture], **source.config},
    )
    write_text_files(folder)
    return folder, torch.Generator().manual_seed(zlib.crc32(name.encode()))


def write_variant(name: str, variant: Variant) -> None:
    folder, rng = start_folder(name, variant)
    save_weights(folder, random_weights(folder, rng), variant)
    write_expected(name, folder, random_prompt(folder, rng))


def write_family(name: str, family: Family) -> None:
    folder, rng = start_folder(name, family)
    weights = family_weights(folder, family, rng)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    tokens = random_prompt(folder, rng)
    write_expected(name, folder, tokens)
    # LongRoPE has other factors for a sequence that fits in the original context.
    if short := family.config.get("original_max_position_embeddings"):
        write_expected(f"{name}-short", folder, tokens[:short])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        default=[*VARIANTS, *FAMILIES, "smollm2"],
        help="what to write; all by default",
    )
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    for name in parser.parse_args().names:
        if name == "smollm2":
            chat = AutoTokenizer.from_pretrained(REAL_MODEL).apply_chat_template(
                REAL_CHAT, return_dict=True
            )
            write_expected(name, REAL_MODEL, chat["input_ids"])
        elif name in FAMILIES:
            write_family(name, FAMILIES[name])
        else:
            write_variant(name, VARIANTS[name])


if __name__ == "__main__":
    main()
