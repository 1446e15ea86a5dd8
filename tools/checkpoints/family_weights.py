"""Random weights for the configurations of families.py, under the names that their publishers use."""

import math
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from families import Family
from safetensors.torch import load_file
from transformers import AutoConfig

Weights = dict[str, torch.Tensor]

FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
MXFP4_GROUP = 32
ROUTERS = (".gate.weight", "router.weight", "router.proj.weight")
# These matrices are larger than the rest, for peaked attention and peaked logits.
PEAKED = ("q_proj", "k_proj", "qkv_proj", "embed", "lm_head")


def draw_vector(name: str, noise: torch.Tensor, model: Any) -> torch.Tensor:
    if name.endswith("A_log"):
        # From a head that remembers the whole prompt to one that forgets within a few tokens.
        return torch.linspace(math.log(0.01), math.log(2), len(noise)) + 0.2 * noise
    if name.endswith("dt_bias"):
        return 0.5 * noise - 1.5
    if name.endswith("sinks"):
        return noise + 3
    if name.endswith("e_score_correction_bias"):
        return 0.15 * noise
    if name.endswith("bias"):
        return 0.3 * noise
    # The model's own start is 0 for a norm that adds 1 to its weight, and otherwise 1.
    start: torch.Tensor = model.state_dict()[name]
    return 0.25 * noise + start


def draw(
    name: str, shape: torch.Size, model: Any, rng: torch.Generator
) -> torch.Tensor:
    noise = torch.randn(shape, generator=rng)
    if len(shape) == 1 or name.endswith("bias"):
        return draw_vector(name, noise, model)
    transposed = model.config.model_type == "gpt_oss" and len(shape) == 3
    gain = 1.5 if any(part in name for part in PEAKED) else 1.0
    if name.endswith(ROUTERS):
        gain = 2.0
    # With few distinct values, the files compress to a third.
    coarse = (2 * noise).round() / 2
    return coarse * gain / math.sqrt(shape[1 if transposed else -1])


def saved(model: Any, original_names: bool) -> Weights:
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder, save_original_format=original_names)
        weights: Weights = load_file(Path(folder) / "model.safetensors")
        return {name: value.clone() for name, value in weights.items()}


def pack_mxfp4(matrices: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Turn [experts, in, out] into blocks of [experts, out, in / 32, 16] and their exponents."""
    groups = matrices.transpose(1, 2).float().unflatten(-1, (-1, MXFP4_GROUP))
    exponents = (groups.abs().amax(-1) / FP4[-1]).log2().ceil()
    scaled = groups / exponents.exp2()[..., None]
    codes = (scaled.abs()[..., None] - FP4).abs().argmin(-1) + 8 * (scaled < 0)
    blocks = codes[..., 0::2] + 16 * codes[..., 1::2]
    return blocks.to(torch.uint8).contiguous(), (exponents + 127).to(
        torch.uint8
    ).contiguous()


def family_weights(folder: Path, family: Family, rng: torch.Generator) -> Weights:
    config = AutoConfig.from_pretrained(folder)
    packed = vars(config).pop("quantization_config", None)
    if config.model_type == "mistral3":
        # Mistral Small has a head of its own, though its config.json leaves the default of a tied one.
        config.tie_word_embeddings = False
    model = getattr(transformers, family.architecture)(config)
    for name, tensor in model.state_dict().items():
        gain = math.prod(
            gain for end, gain in family.gains.items() if name.endswith(end)
        )
        tensor.copy_(gain * draw(name, tensor.shape, model, rng))
    # Qwen3.5 is published with its experts stacked, as transformers holds them.
    weights = saved(model.bfloat16(), original_names=config.model_type != "qwen3_5_moe")
    for name in list(weights):
        stacked = name.endswith(("experts.gate_up_proj", "experts.down_proj"))
        if stacked and packed:
            weights[f"{name}_blocks"], weights[f"{name}_scales"] = pack_mxfp4(
                weights.pop(name)
            )
        elif stacked and config.model_type == "qwen3_vl_moe":
            held = model.state_dict()[name]
            weights[name] = held.transpose(1, 2).contiguous()
        elif name.endswith(("A_log", "e_score_correction_bias")):
            weights[name] = weights[name].float()
    for name in family.unused:
        weights[name] = torch.ones(
            config.get_text_config().hidden_size, dtype=torch.bfloat16
        )
    return weights
