"""Tiny random models, a tokenizer for them, and prefixes saved by stock peft."""

import sys
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

import torch
from peft import PrefixTuningConfig, get_peft_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from hf_ctg import CompositeModel

EOS = 0
VOCABULARY = 257
COMMON = {
    **{"vocab_size": VOCABULARY, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4},
    **{"max_position_embeddings": 128, "bos_token_id": EOS, "eos_token_id": EOS, "pad_token_id": EOS},
}
GROUPED = {"intermediate_size": 48, "num_key_value_heads": 2}
WINDOW = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
ARCHITECTURES = {
    "gpt2": {},
    "gpt_neox": {"intermediate_size": 48},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 16},
    "llama": GROUPED,
    "mistral": GROUPED | {"sliding_window": 8},
    "mixtral": GROUPED | {"num_local_experts": 2},
    "qwen2": GROUPED | WINDOW | {"use_sliding_window": True},
    "qwen3": GROUPED | {"head_dim": 16},
    "gemma": GROUPED | {"head_dim": 16},
    "gemma2": GROUPED | WINDOW | {"head_dim": 16, "attn_logit_softcapping": 1.0, "final_logit_softcapping": 3.0},
    "gemma3_text": GROUPED | WINDOW | {"head_dim": 16},
    "phi": {"intermediate_size": 48},
    "phi3": GROUPED | {"sliding_window": 8},
    "olmo2": GROUPED,
    "smollm3": GROUPED,
}
# (attribute, value) -> length. The lengths differ on purpose.
PREFIXES = {
    **{("mood", "glad"): 3, ("mood", "sad"): 4, ("mood", None): 2},
    **{("topic", "art"): 3, ("topic", "sci/tech"): 5, ("topic", "war"): 3, ("topic", None): 4},
}
TWO_PROCESSES = [
    *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"),
    *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
]
CHAT_TEMPLATE = (
    "{% for m in messages %}[{{ m.role[0] }}]{{ m.content }};{% endfor %}{% if add_generation_prompt %}[a]{% endif %}"
)


def make_base(architecture="gpt2", seed=0, **changes):
    torch.manual_seed(seed)
    config = AutoConfig.for_model(architecture, **COMMON | ARCHITECTURES.get(architecture, {}) | changes)
    model = AutoModelForCausalLM.from_config(config).eval()
    for name, weight in model.named_parameters():  # large enough for prefixes and positions to matter
        if weight.ndim > 1 or name.endswith("bias"):
            torch.nn.init.normal_(weight, std=0.2)
    return model


def make_tokenizer(chat=False):
    """One token per byte."""
    tokens = ["<eos>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    special = dict.fromkeys(("bos_token", "eos_token", "pad_token"), "<eos>")
    template = CHAT_TEMPLATE if chat else None
    return PreTrainedTokenizerFast(tokenizer_object=backend, padding_side="left", chat_template=template, **special)


def save_base(folder, chat=False, **changes):
    make_base(**changes).save_pretrained(folder)
    make_tokenizer(chat).save_pretrained(folder)
    return str(folder)


@cache
def stock_prefixes(architecture):
    """For each key of PREFIXES, a stock PeftModel and the folder that it saved."""
    base, made = make_base(architecture), {}
    for key, length in PREFIXES.items():
        model = get_peft_model(base, PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=length)).eval()
        model.save_pretrained(folder := Path(mkdtemp()), save_embedding_layers=False)
        made[key] = model, folder
    return made


def make_model(architecture="gpt2", base=None):
    model = CompositeModel(base or make_base(architecture), make_tokenizer())
    for (attribute, value), (_, folder) in stock_prefixes(architecture).items():
        model.load_prefix(folder, attribute, value)
    return model


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def batch(*rows):
    width = max(map(len, rows))
    return {
        "input_ids": torch.tensor([[EOS] * (width - len(row)) + list(row) for row in rows]),
        "attention_mask": torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in rows]),
    }
