"""Find the tokens whose choice of experts is so close that rounding could change it."""

from typing import Any

import torch

LOGIT_MARGIN = 0.2
SIGMOID_MARGIN = 0.04


def is_close(
    router: Any, inputs: tuple[torch.Tensor, ...], outputs: tuple[torch.Tensor, ...]
) -> torch.Tensor:
    scores, top_k = outputs[0], outputs[2].shape[-1]
    margin = LOGIT_MARGIN
    # MiniMax-M2 hands its router the bias.
    bias = (
        inputs[1]
        if len(inputs) > 1
        else getattr(router, "e_score_correction_bias", None)
    )
    if bias is not None:
        scores, margin = scores.sigmoid() + bias, SIGMOID_MARGIN
    elif type(router).__name__.startswith("Gemma4"):
        scores = scores.log()  # it returns probabilities
    ranked = scores.sort(descending=True).values
    return ranked[:, top_k - 1] - ranked[:, top_k] < margin


def close_calls(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    close = torch.zeros_like(tokens, dtype=torch.bool)

    def note(router: Any, inputs: Any, outputs: Any) -> None:
        close.logical_or_(is_close(router, inputs, outputs))

    routers = [
        module for module in model.modules() if type(module).__name__.endswith("Router")
    ]
    hooks = [router.register_forward_hook(note) for router in routers]
    model(tokens[None])
    for hook in hooks:
        hook.remove()
    return close
