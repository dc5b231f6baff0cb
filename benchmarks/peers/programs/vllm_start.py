"""Start vLLM with random weights, and answer some requests: vllm_start.py MODEL RESULT

RESULT gets the time at which it was ready, the CPU time of Triton's front end until then, and a
digest of the greedy answers' tokens.
"""

import functools
import hashlib
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from aot.base.import_hook import after_import

FRONT_ENDS = Path(sys.argv[2]).with_suffix(".seconds")


def time_front_end(compiler: Any) -> None:
    make_ir = compiler.ASTSource.make_ir

    @functools.wraps(make_ir)  # torch reads its signature.
    def timed(*args: object, **more: object) -> object:
        started = time.thread_time()
        module = make_ir(*args, **more)
        with FRONT_ENDS.open("a") as file:
            print(time.thread_time() - started, file=file)
        return module

    compiler.ASTSource.make_ir = timed


def qwen(architecture: str, kind: str, layers: int, width: int, inner: int) -> dict[str, object]:
    return {
        "architectures": [architecture],
        "model_type": kind,
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": inner,
        "dtype": "bfloat16",
        "vocab_size": 151936,
        "max_position_embeddings": 32768,
        "rms_norm_eps": 1e-6,
    }


def model(name: str) -> tuple[dict[str, object], dict[str, object]]:
    """Return its configuration and the engine's options."""
    if name == "dense":  # 12 of Qwen3-8B's layers
        config = qwen("Qwen3ForCausalLM", "qwen3", 12, 4096, 12288)
        config.update(head_dim=128, num_attention_heads=32, num_key_value_heads=8)
        return config, {"attention_config": {"flash_attn_version": 4}}
    # 4 of Qwen3-Next's layers, with a quarter of its experts
    config = qwen("Qwen3NextForCausalLM", "qwen3_next", 4, 2048, 5120)
    config.update(head_dim=256, num_attention_heads=16, num_key_value_heads=2)
    config.update(num_experts=128, num_experts_per_tok=10)
    config.update(moe_intermediate_size=512, shared_expert_intermediate_size=512)
    # The default kernels for the experts download their headers.
    options: dict[str, object] = {"moe_backend": "triton"}
    if name == "hybrid-fp8":
        blocks = {"activation_scheme": "dynamic", "weight_block_size": [128, 128]}
        config.update(quantization_config={"quant_method": "fp8", **blocks})
        options.update(linear_backend="deep_gemm", max_num_batched_tokens=2048)
    return config, options


def main(name: str, result: str) -> None:
    FRONT_ENDS.write_text("")
    from vllm import LLM, SamplingParams

    config, options = model(name)
    # The model's path is in the key of vLLM's own cache, so all nodes use the same one.
    (folder := Path(tempfile.gettempdir(), "aot-bench-models", name)).mkdir(
        exist_ok=True, parents=True
    )
    with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:
        json.dump(config, file)
    Path(file.name).replace(folder / "config.json")
    options.update(max_model_len=4096, max_num_seqs=64)
    options.update(kv_cache_memory_bytes=2**31, gpu_memory_utilization=0.1)
    engine = LLM(str(folder), load_format="dummy", skip_tokenizer_init=True, **options)
    found = {"ready_at": time.time(), "front ends": sum(map(float, FRONT_ENDS.read_text().split()))}

    def answer(lengths: list[int], **sampling: float) -> list[object]:
        spans = (range(first, first + length) for first, length in enumerate(lengths, 100))
        prompts = [{"prompt_token_ids": list(span)} for span in spans]
        settings = SamplingParams(max_tokens=8, detokenize=False, **sampling)
        # Otherwise timing decides the batches, and with them the kernels and the rounding.
        engine.sleep(level=0)
        engine.enqueue(prompts, settings, use_tqdm=False)
        engine.wake_up(tags=["scheduling"])
        return [one.outputs[0].token_ids for one in engine.wait_for_completion(use_tqdm=False)]

    tokens = []
    for lengths in ([7], [300, 41, 1500], [64] * 20):
        tokens += answer(lengths, temperature=0)
        answer(lengths, top_p=0.9, top_k=20)
    digest = hashlib.sha256(json.dumps(tokens).encode()).hexdigest()[:8]
    Path(result).write_text(json.dumps(found | {"digest": digest}))


# The engine's process imports this file too.
after_import("triton.compiler.compiler", time_front_end)
if __name__ == "__main__":
    main(*sys.argv[1:])
