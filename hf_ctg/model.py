"""`CompositeModel`: one frozen base model and any number of prefixes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import torch
from huggingface_hub import CommitInfo
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    GenerationConfig,
    LogitsProcessorList,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.utils import SAFE_WEIGHTS_NAME, ModelOutput

from hf_ctg import writing
from hf_ctg.describe import describe
from hf_ctg.engine.network import Network, TokenLoss, check_architecture, negative_log_likelihood
from hf_ctg.methods.calibration import calibrate
from hf_ctg.methods.fused import NEED_THE_MODEL, FusedModel, StandIn
from hf_ctg.methods.guidance import guidance_for
from hf_ctg.methods.processor import ControlProcessor, PerAttribute
from hf_ctg.names import fold
from hf_ctg.packs import storage
from hf_ctg.packs.config import GuidanceConfig
from hf_ctg.packs.identity import check_name, peft_fields
from hf_ctg.packs.manifest import MANIFEST, Manifest
from hf_ctg.packs.pack import Pack, Request
from hf_ctg.packs.prefix import MeanPrefix, Prefix
from hf_ctg.packs.source import Source


@dataclass
class CompositeOutput(ModelOutput):
    loss: Tensor | None = None
    logits: Tensor | None = None  # only without labels
    token_losses: Tensor | None = None  # [rows, tokens - 1], only with labels


class CompositeModel(StandIn):
    """A base model with prefixes. The base model itself is never changed; the parameters here are the prefixes.

    Args:
        base_model: A causal language model, with or without a LoRA adapter, or its name.
        tokenizer: Defaults to the base model's own.
    """

    accepts_loss_kwargs = True
    supports_gradient_checkpointing = True

    def __init__(
        self, base_model: PreTrainedModel | str | Path | Pack, tokenizer: PreTrainedTokenizerBase | None = None
    ) -> None:
        pack = base_model
        if not isinstance(pack, Pack):
            pack = Pack(storage.load_base(pack) if isinstance(pack, str | Path) else pack)
            pack.tokenizer = tokenizer or storage.load_tokenizer(pack.base.name_or_path)
        check_architecture(pack.base)
        super().__init__(pack.base)
        self.pack = pack
        self.generation_config = deepcopy(pack.base.generation_config)
        if self.generation_config.pad_token_id is None:
            self.generation_config.pad_token_id = getattr(pack.tokenizer, "pad_token_id", None)
        self.prefixes = nn.ModuleList()  # those that `forward` can use; see `prefix_id`
        self.gradient_checkpointing = False
        self.loss_type = "ForCausalLM"  # makes Trainer count labels after the shift
        self.eval()

    @property
    def attributes(self) -> dict[str, list[str]]:
        return self.pack.attributes

    @property
    def tokenizer(self) -> PreTrainedTokenizerBase | None:
        return self.pack.tokenizer

    @property
    def base_model(self) -> PreTrainedModel:
        return self.pack.base

    @classmethod
    def from_pretrained(
        cls, source: str | Path, base_model: PreTrainedModel | str | Path | None = None, **kwargs: Any
    ) -> Self:
        """Load a pack from a folder, the Hub or this package, with its base model unless you pass one.

        `revision` and `subfolder` apply to the pack; `token`, `cache_dir` and `local_files_only` to both; `dtype`,
        `device_map` and the rest to the base model.
        """
        return cls(storage.load(source, base_model, **kwargs))

    def save_pretrained(
        self, folder: str | Path, half: bool = False, overwrite: bool = False, **trainer_kwargs: Any
    ) -> None:
        """Save the pack, in float16 if `half`. It replaces a pack in that folder only once it is complete.

        Deleting attributes or values that this model never had takes `overwrite`.
        """
        storage.save(self.pack, folder, half, overwrite or Path(folder).name.startswith("checkpoint-"))
        if "state_dict" in trainer_kwargs:  # Trainer is saving, and resumes from this file
            state = {name: tensor.clone() for name, tensor in self.state_dict().items()}
            save_file(state, Path(folder, SAFE_WEIGHTS_NAME))

    def push_to_hub(self, repo_id: str, half: bool = False, **kwargs: Any) -> CommitInfo:
        """Upload the pack. The keywords are `private`, `token`, `revision` and `commit_message`."""
        with TemporaryDirectory() as folder:
            self.save_pretrained(folder, half)
            return storage.push(folder, repo_id, **kwargs)

    def load_prefix(
        self,
        source: str | Path,
        attribute: str,
        value: str | None,
        overwrite: bool = False,
        check_base_name: bool = True,
        **hub_kwargs: Any,
    ) -> None:
        """Add a stock peft prefix as an attribute's value or, with `value=None`, as its general prefix."""
        prefix = Prefix.load(files := Source(source, **hub_kwargs))
        if files.folder and (around := (files.folder / files.subfolder).resolve().parent).joinpath(MANIFEST).exists():
            Manifest.read(Source(around)).base_model.check(self.pack.identity)  # its pack knows more than a name
        elif check_base_name:
            check_name(prefix, self.base)
        self.pack.add(attribute, value, prefix, overwrite)
        prefix.config = prefix.config.but(**peft_fields(self.base))

    def add_attribute(self, attribute: str, descriptions: Mapping[str, str], overwrite: bool = False) -> None:
        """Make an attribute from one short description per value, with no data and no training."""
        if len({fold(value) for value in descriptions} - {""}) < max(len(descriptions), 2):
            raise ValueError("Describe at least two values with different names, so that they can be told apart.")
        new = Pack(self.base, self.tokenizer)
        prefixes = describe(self.pack, descriptions, GuidanceConfig())
        for value, prefix in [*prefixes.items(), (None, MeanPrefix(list(prefixes.values())))]:
            new.add(attribute, value, prefix)
        new.records[new.attribute(attribute)].training = {"steps": "none; made from descriptions"}
        calibrate(new, attribute)
        self.pack.merge(new, overwrite)

    def calibrate(self, attribute: str) -> None:
        """Make `strength=1` right for prefixes from `load_prefix` or a stock `Trainer`. Others come calibrated."""
        calibrate(self.pack, attribute)

    def merge(self, other: "CompositeModel | str | Path", overwrite: bool = False, **hub_kwargs: Any) -> None:
        """Add the attributes of another pack for the same base model."""
        if isinstance(other, CompositeModel):
            self.pack.merge(other.pack, overwrite)
        else:
            self.pack.merge(storage.load(other, self.base, self.tokenizer, **hub_kwargs), overwrite)

    def generate(
        self,
        inputs: Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        logits_processor: Iterable[Any] | None = None,
        *,
        attributes: Request | Sequence[Request] | None = None,
        strength: PerAttribute | Sequence[PerAttribute] | None = None,
        avoid: Request | Sequence[Request] | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> Any:
        """transformers' `generate`, controlled by `attributes` and `avoid`, or by a processor of this library.

        Lists give each prompt its own attributes and strength. See `GuidanceProcessor` for their meaning.
        `seed` makes sampling repeatable; on the fused route without beams, whatever other threads draw meanwhile.
        """
        processors = LogitsProcessorList(logits_processor or [])
        if attributes or avoid:
            guidance = guidance_for(self.pack, attributes, 1.0 if strength is None else strength, avoid)
            processors += [guidance] if any(method.streams for method in guidance.methods()) else []
        elif strength is not None and attributes is None:
            raise ValueError("strength belongs to attributes or avoid. A processor has its own, such as FPT's alpha.")
        controls = [processor for processor in processors if isinstance(processor, ControlProcessor)]
        settings = {
            name: value
            for layer in (vars(self.generation_config), vars(generation_config or self.generation_config), kwargs)
            for name, value in layer.items()
            if value is not None and value is not False
        }
        if controls and settings.get("cache_implementation") == "paged":
            raise ValueError("The paged cache ignores logits processors, and so the control. Use another cache.")
        fusable = (
            len(controls) == 1 and controls[0].pack.base is self.base and settings.keys().isdisjoint(NEED_THE_MODEL)
        )
        if seed is not None and not (fusable and settings.get("num_beams", 1) == 1):
            torch.manual_seed(seed)
        model = FusedModel(controls[0], seed) if fusable else copy(self.base)
        model.generation_config = self.generation_config
        return model.generate(inputs, generation_config, processors, **kwargs)

    write = writing.write
    stream = writing.stream

    def prefix_id(self, attribute: str, value: str | None, trainable: bool = True) -> int:
        """Make a prefix one of this model's parameters, and return the number that `forward` knows it by."""
        prefix = self.pack.prefix(attribute, value)
        if isinstance(prefix, MeanPrefix):
            self.pack.add(attribute, value, prefix := Prefix(prefix(), prefix.config), overwrite=True)
        if prefix not in self.prefixes:
            self.prefixes.append(prefix.to(self.device))
        prefix.requires_grad_(trainable)
        return list(self.prefixes).index(prefix)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        prefix_ids: Tensor | None = None,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        token_loss: TokenLoss = negative_log_likelihood,
    ) -> CompositeOutput:
        """Run each row under the prefix that `prefix_ids` names; it may be left out if there is just one."""
        if prefix_ids is None and len(self.prefixes) > 1:
            raise ValueError("Say which prefix each row uses, in a prefix_ids column of model.prefix_id(...) numbers.")
        network = Network(self.base, self.gradient_checkpointing and self.training)
        hidden = network.read(
            [prefix() for prefix in self.prefixes] or [None],
            input_ids.new_zeros(len(input_ids)) if prefix_ids is None else prefix_ids,
            input_ids,
            torch.ones_like(input_ids) if attention_mask is None else attention_mask,
        )
        if labels is None:
            return CompositeOutput(logits=network.logits(hidden))
        targets = labels[:, 1:] if attention_mask is None else labels[:, 1:].where(attention_mask[:, :-1] > 0, -100)
        losses = network.losses(hidden[:, :-1], targets, token_loss)
        count = (targets != -100).sum() if num_items_in_batch is None else num_items_in_batch
        return CompositeOutput(loss=losses.sum() / torch.as_tensor(count).to(losses.device), token_losses=losses)

    def activation_checkpointing_enable(self, *_: Any, **__: Any) -> None:
        self.gradient_checkpointing = True

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`to`, `cuda` and `half` move the base model along."""
        if not hasattr(self.base, "hf_device_map"):
            self.base._apply(fn, recurse)
        return super()._apply(fn, recurse)


class CompositeConfig(PreTrainedConfig):
    """Exists to be registered, which is how `pipeline` learns that it supports `CompositeModel`."""


MODEL_FOR_CAUSAL_LM_MAPPING.register(CompositeConfig, CompositeModel)
