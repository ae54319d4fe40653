"""Published configs are accepted, or refused by the name of the cause."""

import json
import shutil

from tools import assay, shared

FAMILIES = {
    *["gpt2", "llama", "mistral", "mixtral", "granitemoe", "olmoe", "qwen2", "qwen3", "qwen3_moe"],
    *["qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text", "gemma3", "gemma4", "gemma4_unified"],
    *["gpt_oss", "deepseek_v2", "deepseek_v3"],
}
# The models of those families that are refused all the same.
REFUSED = {
    "Gemma-4-31B-IT-NVFP4": "already quantized (quantization_config: modelopt)",
    "Llama-3.1-8B-Instruct-bnb": "already quantized (quantization_config: bitsandbytes)",
    "Skywork-Reward-Llama": "the class LlamaForSequenceClassification is not supported",
    "gte-Qwen2-7B": "is_causal = false is not supported",
}
ACCEPTED = "has neither model.safetensors nor"  # the folder holds only the config


def test_each_is_accepted_or_refused_by_name(tmp_path):
    paths = sorted(shared("data/configs").glob("*.json"))
    assert REFUSED.keys() <= {path.stem for path in paths}
    for path in paths:
        family = json.loads(path.read_text())["model_type"]
        expected = ACCEPTED if family in FAMILIES else f"the family '{family}' ("
        shutil.copyfile(path, tmp_path / "config.json")
        (line,) = assay("info", tmp_path, status=2).stderr.splitlines()
        assert REFUSED.get(path.stem, expected) in line, path.stem
