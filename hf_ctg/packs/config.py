"""peft configs that also say how a prefix is trained and decoded."""

import json
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from peft import PrefixTuningConfig

from hf_ctg.packs.source import Source

PEFT_CONFIG = "adapter_config.json"
OWN_CONFIG = "hf_ctg_config.json"
EVIDENCE_SCALE = 0.3  # log-likelihood to log-odds: GuidanceConfig trains for this, and guidance decodes with it
PEFT_FIELDS = {field.name for field in fields(PrefixTuningConfig)}


def option(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


@dataclass
class PrefixConfig(PrefixTuningConfig):
    """A `PrefixTuningConfig` whose subclass and extra fields survive saving.

    They go into a file of their own, because stock peft warns about fields that it does not know.
    """

    num_virtual_tokens: int = option(10, "Length of a prefix. A longer description lengthens it.")
    task_type: str = option("CAUSAL_LM", "The only task that prefixes are mixed for.")

    @staticmethod
    def of(config: PrefixTuningConfig) -> "PrefixConfig":
        """A stock config as one of ours, with no objective beyond the plain likelihood."""
        return config if isinstance(config, PrefixConfig) else PrefixConfig(**asdict(config)).but(task_type="CAUSAL_LM")

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name in PEFT_FIELDS}

    def own_fields(self) -> dict[str, Any]:
        own = {name: value for name, value in asdict(self).items() if name not in PEFT_FIELDS}
        return {"class": type(self).__name__, **own}

    def save_pretrained(self, save_directory: str | Path, **kwargs: Any) -> None:
        super().save_pretrained(str(save_directory), **kwargs)
        Path(save_directory, OWN_CONFIG).write_text(json.dumps(self.own_fields(), indent=2), encoding="utf-8")

    @classmethod
    def from_pretrained(cls, name_or_path: str | Path, subfolder: str | None = None, **hub_kwargs: Any) -> Self:
        """Load a config as the class it was saved from, or as this class if stock peft saved it."""
        return cls.read(Source(name_or_path, subfolder, **hub_kwargs))

    @classmethod
    def read(cls, source: Source) -> Self:
        stock = source.json(PEFT_CONFIG)
        if stock.get("peft_type") != "PREFIX_TUNING":
            raise ValueError(f"{source} holds a {stock.get('peft_type')} adapter. Use a PREFIX_TUNING one.")
        own = source.json(OWN_CONFIG) if source.has(OWN_CONFIG) else {}
        saved: Any = CONFIGS.get(own.pop("class", None), cls)
        known = {field.name for field in fields(saved)}
        return saved(**{name: value for name, value in (stock | own).items() if name in known})


@dataclass
class FPTConfig(PrefixConfig):
    """Focused Prefix Tuning (Ma et al. 2023): a specific prefix per value, and a general one for all the data."""

    contrastive_weight: float = option(0.0, "Share of the loss that tells the values apart: Contrastive FPT.")
    alpha: float = option(3.0, "The strength that FPTProcessor uses for this attribute unless told otherwise.")


@dataclass
class TARAConfig(PrefixConfig):
    """TARA (Cao et al. 2024): attribute-adaptive prefix tuning. The defaults are the paper's for sentiment."""

    temperature: float = option(0.1, "Tau in eq. 1.")
    lambda_var: float = option(1e-2, "Weight of the variance in eq. 2.")
    lambda_reg: float = option(1e-3, "Weight of the adaptive loss in eq. 3.")


@dataclass
class GuidanceConfig(PrefixConfig):
    """The default: an attribute's values train together, as a shared prefix plus small differences."""

    posterior_weight: float = option(0.8, "Share of the loss that tells the values apart at every token.")
    difference_rate: float = option(0.4, "How fast the differences learn, relative to the shared prefix.")
    alpha: float = option(1.5, "As in FPTConfig. It is lower because these prefixes lie further apart.")


CONFIGS = {config.__name__: config for config in (FPTConfig, TARAConfig, GuidanceConfig)}
