"""Published configurations, shrunk. Keys that do not set a size are as their publishers have them."""

from dataclasses import dataclass, field
from typing import Any

from text import VOCAB

Config = dict[str, Any]


@dataclass
class Family:
    architecture: str
    config: Config
    # Factors for the random tensors whose names end so, to suit the family's own scalings.
    gains: dict[str, float] = field(default_factory=dict)
    # Published tensors that next-token prediction does not use.
    unused: tuple[str, ...] = ()


def shape(hidden: int, layers: int, **keys: Any) -> Config:
    return {
        "vocab_size": VOCAB,
        "hidden_size": hidden,
        "num_hidden_layers": layers,
        "intermediate_size": 48,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "max_position_embeddings": 4096,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "pad_token_id": 0,
        **keys,
    }


def without(config: Config, *keys: str) -> Config:
    return {key: value for key, value in config.items() if key not in keys}


def multimodal(model_type: str, text: Config, vision: Config, **keys: Any) -> Config:
    return {
        "model_type": model_type,
        "text_config": {"model_type": f"{model_type}_text", **text},
        "vision_config": vision,
        "tie_word_embeddings": text.get("tie_word_embeddings", False),
        **keys,
    }


def qwen_vision(model_type: str) -> Config:
    return {
        "model_type": model_type,
        "deepstack_visual_indexes": [],
        "depth": 1,
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_heads": 2,
        "num_position_embeddings": 4,
        "out_hidden_size": 8,
        "patch_size": 2,
    }


def qwen_multimodal(model_type: str, text: Config) -> Config:
    return multimodal(model_type, text, qwen_vision(model_type), image_token_id=151655)


def longrope(pairs: int) -> Config:
    return {
        "original_max_position_embeddings": 64,
        "rope_theta": 10000.0,
        "rope_scaling": {
            "type": "longrope",
            "short_factor": [round(1.1 + i / 20, 2) for i in range(pairs)],
            "long_factor": [round(1.07 + i * i / 36, 2) for i in range(pairs)],
        },
    }


QWEN: Config = {"attention_bias": False, "hidden_act": "silu", "rms_norm_eps": 1e-6}
QWEN_EXPERTS: Config = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 24,
}
DELTA: Config = {
    **QWEN,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "mlp_only_layers": [],
}
QWEN3_5: Config = {
    **DELTA,
    "attn_output_gate": True,
    "full_attention_interval": 2,
    "mamba_ssm_dtype": "float32",
    "mtp_num_hidden_layers": 1,
    "mtp_use_dedicated_embeddings": False,
}
QWEN3_VL: Config = {
    **QWEN,
    "rope_theta": 5000000,
    "rope_scaling": {
        "mrope_interleaved": True,
        "mrope_section": [12, 10, 10],
        "rope_type": "default",
    },
}


def qwen3_5_rope(*sections: int) -> Config:
    return {
        "mrope_interleaved": True,
        "mrope_section": list(sections),
        "rope_type": "default",
        "rope_theta": 10000000,
        "partial_rotary_factor": 0.25,
    }


NEMOTRON: Config = {
    "model_type": "nemotron_h",
    "attention_bias": False,
    "chunk_size": 128,
    "conv_kernel": 4,
    "expand": 2,
    "head_dim": 64,
    "layer_norm_epsilon": 1e-5,
    "mamba_head_dim": 32,
    "mamba_hidden_act": "silu",
    "mamba_num_heads": 4,
    "mamba_proj_bias": False,
    "mlp_bias": False,
    "mlp_hidden_act": "relu2",
    "n_groups": 2,
    "residual_in_fp32": False,
    "sliding_window": None,
    "ssm_state_size": 32,
    "tie_word_embeddings": False,
    "time_step_floor": 0.0001,
    "time_step_limit": [0.0, float("inf")],
    "time_step_max": 0.1,
    "time_step_min": 0.001,
    "use_bias": False,
    "use_conv_bias": True,
}

GPT_OSS: Config = {
    "model_type": "gpt_oss",
    **shape(64, 2, intermediate_size=32, head_dim=64),
    "attention_bias": True,
    "experts_per_token": 2,
    "hidden_act": "silu",
    "initial_context_length": 128,
    "layer_types": ["sliding_attention", "full_attention"],
    "num_experts_per_tok": 2,
    "num_local_experts": 4,
    "rms_norm_eps": 1e-5,
    "rope_scaling": {
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "factor": 32.0,
        "original_max_position_embeddings": 128,
        "rope_type": "yarn",
        "truncate": False,
    },
    "rope_theta": 150000,
    "sliding_window": 24,
    "swiglu_limit": 7.0,
    "tie_word_embeddings": False,
}
# Gates must reach the clamp, and YaRN already sharpens attention.
GPT_OSS_GAINS = {"gate_up_proj": 4.0, "down_proj": 0.08, "q_proj.weight": 0.5}

# Gemma 4 scales its embeddings up, and its attention scores not at all.
GEMMA4_GAINS = {
    "embed_tokens.weight": 0.5,
    "q_norm.weight": 0.1,
    "model.norm.weight": 2.0,
    "layer_scalar": 0.6,
}

PHI: Config = {
    "model_type": "phi3",
    "attention_bias": False,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-5,
    "sliding_window": 262144,
}

FAMILIES = {
    "qwen3-next": Family(
        "Qwen3NextForCausalLM",
        {
            "model_type": "qwen3_next",
            **shape(32, 3, head_dim=64),
            **DELTA,
            **QWEN_EXPERTS,
            "decoder_sparse_step": 1,
            "full_attention_interval": 3,
            "norm_topk_prob": True,
            "partial_rotary_factor": 0.25,
            "rope_scaling": None,
            "rope_theta": 10000000,
            "shared_expert_intermediate_size": 24,
            "tie_word_embeddings": False,
            "use_sliding_window": False,
        },
        unused=("mtp.norm.weight",),
    ),
    "qwen3.5": Family(
        "Qwen3_5ForConditionalGeneration",
        qwen_multimodal(
            "qwen3_5",
            {
                **shape(32, 2, head_dim=256),
                **QWEN3_5,
                "layer_types": ["linear_attention", "full_attention"],
                "linear_num_value_heads": 6,
                "rope_parameters": qwen3_5_rope(11, 11, 10),
            },
        ),
        unused=("mtp.norm.weight",),
    ),
    "qwen3.5-moe": Family(
        "Qwen3_5MoeForConditionalGeneration",
        qwen_multimodal(
            "qwen3_5_moe",
            {
                **without(shape(32, 3, head_dim=64), "intermediate_size"),
                **QWEN3_5,
                **QWEN_EXPERTS,
                "layer_types": [
                    "linear_attention",
                    "full_attention",
                    "linear_attention",
                ],
                "linear_key_head_dim": 64,
                "rope_parameters": qwen3_5_rope(3, 3, 2),
                "shared_expert_intermediate_size": 24,
            },
        ),
        unused=("mtp.norm.weight",),
    ),
    "nemotron-h": Family(
        "NemotronHForCausalLM",
        {**shape(32, 5), **NEMOTRON, "hybrid_override_pattern": "M-M*-"},
    ),
    "nemotron-h-moe": Family(
        "NemotronHForCausalLM",
        {
            **shape(48, 4),
            **NEMOTRON,
            "hybrid_override_pattern": "ME*E",
            "moe_intermediate_size": 40,
            "moe_latent_size": 32,
            "moe_shared_expert_intermediate_size": 56,
            "moe_shared_expert_overlap": False,
            "mtp_hybrid_override_pattern": "*E",
            "n_group": 1,
            "n_routed_experts": 4,
            "n_shared_experts": 1,
            "norm_eps": 1e-5,
            "norm_topk_prob": True,
            "num_experts_per_tok": 2,
            "num_nextn_predict_layers": 1,
            "partial_rotary_factor": 1.0,
            "rope_theta": 10000,
            "routed_scaling_factor": 5.0,
            "ssm_state_size": 64,
            "topk_group": 1,
        },
        gains={"fc2_latent_proj.weight": 0.15, "shared_experts.down_proj.weight": 0.5},
        unused=("mtp.layers.0.enorm.weight",),
    ),
    "gpt-oss": Family(
        "GptOssForCausalLM", {**GPT_OSS, "hidden_size": 32}, GPT_OSS_GAINS
    ),
    "gpt-oss-mxfp4": Family(
        "GptOssForCausalLM",
        {
            **GPT_OSS,
            "intermediate_size": 64,
            "quantization_config": {
                "modules_to_not_convert": [
                    "model.layers.*.self_attn",
                    "model.layers.*.mlp.router",
                    "model.embed_tokens",
                    "lm_head",
                ],
                "quant_method": "mxfp4",
            },
        },
        GPT_OSS_GAINS,
    ),
    "gemma4-moe": Family(
        "Gemma4ForConditionalGeneration",
        multimodal(
            "gemma4",
            {
                **shape(32, 2, head_dim=64, num_key_value_heads=2),
                "attention_bias": False,
                "attention_k_eq_v": True,
                "enable_moe_block": True,
                "final_logit_softcapping": 30.0,
                "global_head_dim": 512,
                "hidden_activation": "gelu_pytorch_tanh",
                "hidden_size_per_layer_input": 0,
                "layer_types": ["sliding_attention", "full_attention"],
                "moe_intermediate_size": 24,
                "num_experts": 4,
                "num_global_key_value_heads": 1,
                "num_kv_shared_layers": 0,
                "rms_norm_eps": 1e-6,
                "rope_parameters": {
                    "full_attention": {
                        "partial_rotary_factor": 0.25,
                        "rope_theta": 1000000.0,
                        "rope_type": "proportional",
                    },
                    "sliding_attention": {
                        "rope_theta": 10000.0,
                        "rope_type": "default",
                    },
                },
                "sliding_window": 40,
                "tie_word_embeddings": True,
                "top_k_experts": 2,
                "use_bidirectional_attention": "vision",
                "use_double_wide_mlp": False,
                "vocab_size_per_layer_input": VOCAB,
            },
            {
                "model_type": "gemma4_vision",
                "head_dim": 4,
                "hidden_size": 8,
                "intermediate_size": 8,
                "num_attention_heads": 2,
                "num_hidden_layers": 1,
                "num_key_value_heads": 2,
                "patch_size": 2,
                "position_embedding_size": 4,
                "standardize": True,
            },
            audio_config=None,
        ),
        {**GEMMA4_GAINS, "router.proj.weight": 32**0.5},
    ),
    # transformers' default, with the shared KV and wide MLPs of the small published models.
    "gemma4": Family(
        "Gemma4ForCausalLM",
        {
            "model_type": "gemma4_text",
            **shape(32, 4, head_dim=64, intermediate_size=24),
            "global_head_dim": 128,
            "hidden_size_per_layer_input": 8,
            "layer_types": ["sliding_attention", "full_attention"] * 2,
            "num_kv_shared_layers": 2,
            "sliding_window": 40,
            "use_double_wide_mlp": True,
            "vocab_size_per_layer_input": VOCAB,
        },
        GEMMA4_GAINS,
    ),
    "glm4-moe": Family(
        "Glm4MoeForCausalLM",
        {
            "model_type": "glm4_moe",
            **shape(32, 2, head_dim=128),
            "attention_bias": True,
            "first_k_dense_replace": 1,
            "hidden_act": "silu",
            "moe_intermediate_size": 24,
            "n_group": 1,
            "n_routed_experts": 4,
            "n_shared_experts": 1,
            "norm_topk_prob": True,
            "num_experts_per_tok": 2,
            "num_nextn_predict_layers": 1,
            "partial_rotary_factor": 0.5,
            "rms_norm_eps": 1e-5,
            "rope_scaling": None,
            "rope_theta": 1000000,
            "routed_scaling_factor": 2.5,
            "tie_word_embeddings": False,
            "topk_group": 1,
            "use_qk_norm": True,
        },
        unused=("model.layers.2.enorm.weight", "model.layers.2.input_layernorm.weight"),
    ),
    "minimax-m2": Family(
        "MiniMaxM2ForCausalLM",
        {
            "model_type": "minimax_m2",
            **shape(32, 2, head_dim=64, num_attention_heads=4, num_key_value_heads=2),
            "hidden_act": "silu",
            "intermediate_size": 24,
            "mtp_transformer_layers": 1,
            "num_experts_per_tok": 2,
            "num_local_experts": 4,
            "num_mtp_modules": 3,
            "qk_norm_type": "per_layer",
            "rms_norm_eps": 1e-6,
            "rope_theta": 5000000,
            "rotary_dim": 32,
            "scoring_func": "sigmoid",
            "shared_intermediate_size": 0,
            "tie_word_embeddings": False,
            "use_mtp": True,
            "use_qk_norm": True,
            "use_routing_bias": True,
        },
    ),
    "mixtral": Family(
        "MixtralForCausalLM",
        {
            "model_type": "mixtral",
            **shape(32, 2, head_dim=64, intermediate_size=24),
            "hidden_act": "silu",
            "num_experts_per_tok": 2,
            "num_local_experts": 4,
            "rms_norm_eps": 1e-5,
            "rope_theta": 1000000.0,
            "sliding_window": None,
            "tie_word_embeddings": False,
        },
    ),
    "phi3": Family(
        "Phi3ForCausalLM",
        {
            **PHI,
            **shape(192, 1, intermediate_size=16),
            **longrope(48),
            "tie_word_embeddings": False,
        },
        {"qkv_proj.weight": 0.8},
    ),
    "phi4-mini": Family(
        "Phi3ForCausalLM",
        {
            **PHI,
            **shape(128, 1, intermediate_size=16),
            **longrope(24),
            "full_attn_mod": 1,
            "interpolate_factor": 1,
            "lm_head_bias": False,
            "mlp_bias": False,
            "partial_rotary_factor": 0.75,
            "tie_word_embeddings": True,
        },
        {"qkv_proj.weight": 0.8},
    ),
    "granite": Family(
        "GraniteForCausalLM",
        {
            "model_type": "granite",
            **shape(32, 2, head_dim=64),
            "attention_bias": False,
            "attention_multiplier": 0.0078125,
            "embedding_multiplier": 12.0,
            "hidden_act": "silu",
            "logits_scaling": 16.0,
            "mlp_bias": False,
            "residual_multiplier": 0.22,
            "rms_norm_eps": 1e-5,
            "rope_scaling": None,
            "rope_theta": 10000000.0,
            "tie_word_embeddings": True,
        },
        {
            "embed_tokens.weight": 0.125,
            "q_proj.weight": 16.0,
            "o_proj.weight": 4.0,
            "down_proj.weight": 4.0,
            "model.norm.weight": 128.0,
        },
    ),
    # transformers' default, with attention in one layer and constants that are not 1.
    "granite-hybrid": Family(
        "GraniteMoeHybridForCausalLM",
        {
            "model_type": "granitemoehybrid",
            **shape(32, 2, intermediate_size=24, head_dim=64),
            "attention_multiplier": 0.1,
            "embedding_multiplier": 3,
            "layer_types": ["mamba", "attention"],
            "logits_scaling": 1.5,
            "mamba_d_state": 32,
            "mamba_expand": 4,
            "mamba_n_groups": 2,
            "mamba_n_heads": 4,
            "num_local_experts": 4,
            "residual_multiplier": 0.5,
            "shared_intermediate_size": 16,
            "tie_word_embeddings": True,
        },
    ),
    "mistral3": Family(
        "Mistral3ForConditionalGeneration",
        {
            "model_type": "mistral3",
            "image_token_index": VOCAB - 1,
            "multimodal_projector_bias": False,
            "projector_hidden_act": "gelu",
            "spatial_merge_size": 2,
            "text_config": {
                "model_type": "mistral",
                **shape(32, 2, head_dim=64),
                "hidden_act": "silu",
                "rms_norm_eps": 1e-5,
                "rope_theta": 1000000000.0,
                "sliding_window": None,
            },
            "vision_config": {
                "model_type": "pixtral",
                "head_dim": 4,
                "hidden_size": 8,
                "image_size": 8,
                "intermediate_size": 8,
                "num_attention_heads": 2,
                "num_hidden_layers": 1,
                "patch_size": 2,
            },
            "vision_feature_layer": -1,
        },
    ),
    "qwen2.5-vl": Family(
        "Qwen2_5_VLForConditionalGeneration",
        {
            "model_type": "qwen2_5_vl",
            **shape(128, 1, intermediate_size=16),
            **without(QWEN, "attention_bias"),
            "image_token_id": 151655,
            "max_window_layers": 1,
            "rope_scaling": {"type": "mrope", "mrope_section": [8, 12, 12]},
            "rope_theta": 1000000.0,
            "sliding_window": 32,
            "tie_word_embeddings": True,
            "use_sliding_window": False,
            "vision_config": {
                "depth": 1,
                "fullatt_block_indexes": [0],
                "hidden_size": 8,
                "intermediate_size": 8,
                "num_heads": 2,
                "out_hidden_size": 8,
                "patch_size": 2,
            },
        },
    ),
    "qwen3-vl": Family(
        "Qwen3VLForConditionalGeneration",
        qwen_multimodal(
            "qwen3_vl",
            {**shape(32, 2, head_dim=64), **QWEN3_VL, "tie_word_embeddings": True},
        ),
    ),
    "qwen3-vl-moe": Family(
        "Qwen3VLMoeForConditionalGeneration",
        qwen_multimodal(
            "qwen3_vl_moe",
            {
                **shape(32, 2, head_dim=64),
                **QWEN3_VL,
                **QWEN_EXPERTS,
                "decoder_sparse_step": 1,
                "mlp_only_layers": [],
                "norm_topk_prob": True,
            },
        ),
    ),
}
