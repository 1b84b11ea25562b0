"""Puts an attribute's prefixes into a model, ready to train."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from hf_ctg.describe import default_description, describe
from hf_ctg.model import CompositeModel
from hf_ctg.names import choose, find
from hf_ctg.packs.config import FPTConfig, GuidanceConfig, PrefixConfig
from hf_ctg.packs.identity import peft_fields
from hf_ctg.packs.prefix import MeanPrefix, Prefix


class Offset(nn.Module):
    """A change to a prefix that starts at zero, and moves at `rate` times the learning rate."""

    def __init__(self, like: Tensor, rate: float) -> None:
        super().__init__()
        self.weight, self.rate = nn.Parameter(torch.zeros_like(like)), rate

    def forward(self) -> Tensor:
        return self.rate * self.weight


class Projection(nn.Module):
    """Li and Liang's MLP reparameterisation, starting at zero so that the prefix starts from real tokens."""

    def __init__(self, like: Tensor, config: PrefixConfig) -> None:
        super().__init__()
        width = config.encoder_hidden_size or config.token_dim
        self.embedding = nn.Parameter(torch.randn(len(like), config.token_dim))
        self.mlp = nn.Sequential(nn.Linear(config.token_dim, width), nn.Tanh(), nn.Linear(width, like.shape[1]))
        for weight in self.mlp[-1].parameters():
            nn.init.zeros_(weight)

    def forward(self) -> Tensor:
        return self.mlp(self.embedding)


def new_labels(attribute: str, labels: Sequence[str], known: Sequence[str], retrain: bool) -> list[str]:
    """The labels that have no prefix yet; an error if there is nothing to train."""
    new = [label for label in labels if not find(label, known)]
    if len(known) + len(new) < 2:
        raise ValueError(f"{attribute!r} has the single label {labels[0]!r}. It needs texts of at least two.")
    if not new and not retrain:
        raise ValueError(
            f"The pack already has {attribute} ({', '.join(known)}). Ask to retrain it from where it is, "
            "or to overwrite it, or use another name."
        )
    return new


def add_trainable(
    model: CompositeModel,
    attribute: str,
    labels: Sequence[str],
    config: PrefixConfig,
    descriptions: Mapping[str, str],
    retrain: bool,
) -> tuple[dict[str, int], int | None]:
    """Return the prefix id of every value, and of the general prefix if it is to be trained.

    Prefixes that the pack already has stay frozen, unless `retrain` makes them the starting point.
    """
    pack = model.pack
    known = pack.attributes.get(attribute, [])
    new = new_labels(attribute, labels, known, retrain)
    config = config.but(**peft_fields(pack.base))
    starts = _starting_points(model, attribute, known, new, config, descriptions)
    trained: dict[str | None, Prefix] = {
        value: Prefix(start, config)
        for value, start in starts.items()
        if value in new or (retrain and find(value, labels))
    }
    has_general = (attribute, None) in pack.slots
    if isinstance(config, FPTConfig) and (retrain or not has_general):
        start = pack.prefix(attribute, None)() if has_general else _mean(list(starts.values()))
        trained[None] = Prefix(start, config)
    for value, prefix in trained.items():
        pack.add(attribute, value, prefix, overwrite=True)

    model.prefixes = nn.ModuleList()
    ids = {value: model.prefix_id(attribute, value, value in trained) for value in pack.attributes[attribute]}
    general = model.prefix_id(attribute, None) if None in trained else None
    _reparameterise(list(trained.values()), config)
    values = [pack.prefix(attribute, value) for value in ids]
    if general is None and (retrain or not has_general) and len({len(prefix.weight) for prefix in values}) == 1:
        pack.add(attribute, None, MeanPrefix(values), overwrite=True)
    return ids, general


def _starting_points(
    model: CompositeModel,
    attribute: str,
    known: Sequence[str],
    new: Sequence[str],
    config: PrefixConfig,
    descriptions: Mapping[str, str],
) -> dict[str, Tensor]:
    starts = {value: model.pack.prefix(attribute, value)().detach().cpu() for value in known}
    words = {value: default_description(attribute, value) for value in [*known, *new]}
    words |= {choose(value, words, f"{attribute} value"): text for value, text in descriptions.items()}
    length = max(map(len, starts.values()), default=config.num_virtual_tokens)
    described = {v: p() for v, p in describe(model.pack, words, config.but(num_virtual_tokens=length)).items()}
    # A new value joins with what the earlier ones have learned in common, or that alone would set it apart.
    learned = [starts[value] - described[value] for value in known if starts[value].shape == described[value].shape]
    return starts | {value: described[value] + (_mean(learned) if learned else 0) for value in new}


def _reparameterise(prefixes: Sequence[Prefix], config: PrefixConfig) -> None:
    is_guidance = isinstance(config, GuidanceConfig)
    if is_guidance and len({prefix.weight.shape for prefix in prefixes}) == 1:
        shared = Offset(prefixes[0].weight, 1.0)  # takes up the data's domain, which so cancels between the values
        for prefix in prefixes:
            prefix.offsets.append(shared)
    for prefix in prefixes if is_guidance or config.prefix_projection else ():
        like = prefix.weight.requires_grad_(False)
        own = Projection(like, config) if config.prefix_projection else Offset(like, config.difference_rate)
        prefix.offsets.append(own.to(like.device))


def _mean(weights: Sequence[Tensor]) -> Tensor:
    return nn.utils.rnn.pad_sequence(list(weights), batch_first=True).mean(0)
