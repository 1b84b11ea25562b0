"""Controllable text generation for Hugging Face models: small prefixes, mixed inside `generate`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hf_ctg.explanation import explain as explain
    from hf_ctg.methods.baselines.air import AirDecodingProcessor as AirDecodingProcessor
    from hf_ctg.methods.baselines.dexperts import DExpertsProcessor as DExpertsProcessor
    from hf_ctg.methods.baselines.gedi import GeDiProcessor as GeDiProcessor
    from hf_ctg.methods.baselines.vanilla import VanillaProcessor as VanillaProcessor
    from hf_ctg.methods.fpt import FPTProcessor as FPTProcessor
    from hf_ctg.methods.guidance import GuidanceProcessor as GuidanceProcessor
    from hf_ctg.methods.processor import MethodProcessor as MethodProcessor
    from hf_ctg.methods.processor import PerPromptProcessor as PerPromptProcessor
    from hf_ctg.methods.tara import TARAProcessor as TARAProcessor
    from hf_ctg.model import CompositeModel as CompositeModel
    from hf_ctg.packs.config import FPTConfig as FPTConfig
    from hf_ctg.packs.config import GuidanceConfig as GuidanceConfig
    from hf_ctg.packs.config import TARAConfig as TARAConfig
    from hf_ctg.training.arguments import PrefixTrainingArguments as PrefixTrainingArguments
    from hf_ctg.training.trainer import PrefixTrainer as PrefixTrainer

# Imported on first use: torch and transformers take seconds to load, and `hf-ctg --help` needs neither.
_MODULES = {
    "AirDecodingProcessor": "methods.baselines.air",
    "CompositeModel": "model",
    "DExpertsProcessor": "methods.baselines.dexperts",
    "FPTConfig": "packs.config",
    "FPTProcessor": "methods.fpt",
    "GeDiProcessor": "methods.baselines.gedi",
    "GuidanceConfig": "packs.config",
    "GuidanceProcessor": "methods.guidance",
    "MethodProcessor": "methods.processor",
    "PerPromptProcessor": "methods.processor",
    "PrefixTrainer": "training.trainer",
    "PrefixTrainingArguments": "training.arguments",
    "TARAConfig": "packs.config",
    "TARAProcessor": "methods.tara",
    "VanillaProcessor": "methods.baselines.vanilla",
    "explain": "explanation",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'hf_ctg' has no attribute {name!r}")
    return getattr(import_module(f"hf_ctg.{_MODULES[name]}"), name)
