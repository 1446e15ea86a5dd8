"""Write a random Qwen3 checkpoint of realistic width, and its reference scores, into a folder.

The committed checkpoints are too small to reach the matrix kernels that real models use on a GPU.
"""

import sys
from pathlib import Path

import torch
import transformers
from generate import write_expected

NAME = "large"
PROMPT_TOKENS = 700  # several KV splits


def main(into: Path) -> None:
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    config = transformers.AutoConfig.for_model(
        "qwen3",
        vocab_size=32003,
        hidden_size=2048,
        intermediate_size=6144,
        num_hidden_layers=3,
        num_attention_heads=16,
        num_key_value_heads=4,
        head_dim=128,
        max_position_embeddings=4096,
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.to(torch.bfloat16).save_pretrained(into / NAME)
    tokens = torch.randint(config.vocab_size, (PROMPT_TOKENS,)).tolist()
    write_expected(NAME, into / NAME, tokens, into)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
