"""The papers' hyperparameters. They assume GPT-2 medium, a GPU and hours."""

from dataclasses import dataclass
from typing import Any

from hf_ctg.data.examples import MAX_LABELS
from hf_ctg.names import choose
from hf_ctg.packs.config import FPTConfig, GuidanceConfig, PrefixConfig, TARAConfig


@dataclass(frozen=True)
class Preset:
    config: PrefixConfig
    arguments: dict[str, Any]  # for PrefixTrainingArguments


# Neither paper says where texts were cut, and TARA gives no prefix length: 512 and 10 tokens are our choices.
_WHOLE_TEXTS = {"max_length": 512, "excerpts": False, "warmup_steps": 0, "max_rivals": MAX_LABELS}
_IMDB = _WHOLE_TEXTS | {"learning_rate": 2e-5, "num_train_epochs": 50, "per_device_train_batch_size": 8}
_AG_NEWS = _WHOLE_TEXTS | {"learning_rate": 1e-4, "num_train_epochs": 10, "per_device_train_batch_size": 8}
_YELP = _WHOLE_TEXTS | {"max_steps": 10_972, "per_device_train_batch_size": 32}

PRESETS = {
    "guidance": Preset(GuidanceConfig(), {}),
    "fpt": Preset(FPTConfig(), {}),
    "contrastive": Preset(FPTConfig(contrastive_weight=0.6), {}),
    "tara": Preset(TARAConfig(), {}),
    "fpt-sentiment": Preset(FPTConfig(alpha=3.0), _IMDB),
    "fpt-topic": Preset(FPTConfig(alpha=1.1), _AG_NEWS),
    "fpt-toxicity": Preset(FPTConfig(alpha=1.5), _AG_NEWS),
    "contrastive-sentiment": Preset(FPTConfig(alpha=3.0, contrastive_weight=0.2), _IMDB),
    "contrastive-topic": Preset(FPTConfig(alpha=1.1, contrastive_weight=0.6), _AG_NEWS),
    "tara-sentiment": Preset(
        TARAConfig(temperature=0.1, lambda_reg=1e-3, lambda_var=1e-2), _YELP | {"learning_rate": 4e-4}
    ),
    "tara-topic": Preset(
        TARAConfig(temperature=0.06, lambda_reg=3e-4, lambda_var=1e-1), _YELP | {"learning_rate": 1e-2}
    ),
}


def preset(name: str) -> Preset:
    return PRESETS[choose(name, PRESETS, "preset")]
