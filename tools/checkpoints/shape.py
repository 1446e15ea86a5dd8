"""Write a checkpoint of a configuration's full size with random weights, for benchmarks.

llama.cpp's converter wants a tokenizer that it knows, so the checkpoint borrows one.
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="a folder with a config.json")
    parser.add_argument("tokenizer", type=Path, help="a folder with a tokenizer")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()

    torch.manual_seed(1)
    config = AutoConfig.from_pretrained(args.config)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(args.folder)
    AutoTokenizer.from_pretrained(args.tokenizer).save_pretrained(args.folder)


if __name__ == "__main__":
    main()
