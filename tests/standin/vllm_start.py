"""Start stock vLLM on a small model with dummy weights, which runs its warm-up.

    python tests/standin/vllm_start.py dense|hybrid

The arguments are the same with and without a GPU, and every setting is one that vLLM documents.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

ENVIRONMENT = {
    # These keep vLLM and FlashInfer off the network.
    **dict.fromkeys(("VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "HF_HUB_OFFLINE"), "1"),
    **dict.fromkeys(("FLASHINFER_NO_DOWNLOAD", "VLLM_HAS_FLASHINFER_CUBIN"), "1"),
    **dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo"),
    "FLASHINFER_CUBINS_REPOSITORY": "file:///nonexistent",
    "AWS_EC2_METADATA_DISABLED": "true",
    "VLLM_HOST_IP": "127.0.0.1",
    # vLLM compiles some helpers even when it compiles no model.
    "TORCHDYNAMO_DISABLE": "1",
    # FlashInfer's sampler takes nvcc minutes.
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
}
SIZES = {
    "dtype": "bfloat16",
    "vocab_size": 1024,
    "max_position_embeddings": 512,
    "hidden_size": 256,
    "intermediate_size": 512,
    "head_dim": 128,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
MODELS = {
    "dense": {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "num_hidden_layers": 1},
    "hybrid": {
        "architectures": ["Qwen3NextForCausalLM"],
        "model_type": "qwen3_next",
        "num_hidden_layers": 2,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "num_experts": 8,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 128,
        "shared_expert_intermediate_size": 128,
    },
}
OPTIONS = {
    "load_format": "dummy",
    "skip_tokenizer_init": True,
    "max_model_len": 256,
    "max_num_seqs": 4,
    "max_num_batched_tokens": 512,
    "kv_cache_memory_bytes": 1 << 27,
    "gpu_memory_utilization": 0.1,
    "compilation_config": {"mode": 0},
    "attention_config": {"flash_attn_version": 4},
    # FlashInfer's kernels for experts, which are the default, download headers.
    "moe_backend": "triton",
}

if __name__ == "__main__":
    if sys.argv[1:] not in [[name] for name in MODELS]:
        sys.exit(f"Name one model: {' or '.join(MODELS)}.")
    os.environ.update(ENVIRONMENT)
    from vllm import LLM

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(SIZES | MODELS[sys.argv[1]]))
        LLM(folder, **OPTIONS)
    print("vLLM has started")
