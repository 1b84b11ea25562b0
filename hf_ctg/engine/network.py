"""The base model in two halves: tokens to hidden states under prefixes, and hidden states to logits."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TypeVar

import torch
from torch import Tensor
from transformers import PreTrainedModel

from hf_ctg.engine.attention import IMPLEMENTATION, NOWHERE, Cache, Past
from hf_ctg.engine.linear import PackedHead
from hf_ctg.engine.twin import make_twin
from hf_ctg.packs.identity import cache_shape

# The test matrix holds each of these to stock peft's results.
ARCHITECTURES = (
    *("gpt2", "gpt_neox", "opt", "llama", "mistral", "mixtral", "qwen2", "qwen3"),
    *("gemma", "gemma2", "gemma3_text", "phi", "phi3", "olmo2", "smollm3"),
)
LOGIT_ROWS = 128  # rows of logits that exist at a time while a text is scored

P = TypeVar("P", bound=Past)
TokenLoss = Callable[[Tensor, Tensor], Tensor]  # logits [rows, V] and targets [rows] -> one number per row


def check_architecture(model: PreTrainedModel) -> None:
    if model.config.model_type not in ARCHITECTURES:
        raise ValueError(
            f"The {model.config.model_type} architecture is not supported: prefixes need plain key/value attention "
            f"in every layer, and that is verified only for {', '.join(ARCHITECTURES)}. Use one of those."
        )
    if model.get_output_embeddings() is None:
        raise ValueError(f"{type(model).__name__} has no language-model head. Load it with AutoModelForCausalLM.")


def negative_log_likelihood(logits: Tensor, targets: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(logits, targets, reduction="none")


class Network:
    """The model as it is now. Make a new one for each piece of work; a short one does without `packed` weights."""

    def __init__(self, model: PreTrainedModel, checkpointing: bool = False, packed: bool = True) -> None:
        check_architecture(model)
        twin = make_twin(model, IMPLEMENTATION, checkpointing, packed)
        self.decoder, self.head = twin.get_decoder(), twin.get_output_embeddings()
        self.shape = cache_shape(model)
        self.device = torch.device("cpu") if model.device.type == "meta" else model.device
        self.context: int = model.config.get_text_config().max_position_embeddings
        self.softcap: float | None = getattr(model.config, "final_logit_softcapping", None)

    def past(self, kind: type[P], prefixes: Sequence[Tensor | None], choice: Tensor) -> tuple[P, Tensor]:
        """A past in which lane n holds `prefixes[choice[n]]`, and the position of each lane's first token."""
        layers, heads, size = self.shape
        empty = torch.zeros(0, layers * 2 * heads * size)
        weights = [(empty if prefix is None else prefix).to(self.device) for prefix in prefixes]
        lengths = torch.tensor([len(weight) for weight in weights], device=self.device)[choice, None]
        stacked = torch.nn.utils.rnn.pad_sequence(weights, batch_first=True).index_select(0, choice)
        states = stacked.unflatten(2, (layers, 2, heads, size)).permute(2, 3, 0, 4, 1, 5)
        slots = torch.arange(stacked.shape[1], device=self.device)
        return kind(list(states), slots.where(slots < lengths, NOWHERE)), lengths

    def hidden(self, past: Past, tokens: Tensor, positions: Tensor, is_real: Tensor) -> Tensor:
        """One forward pass: [N, T] -> [N, T, width]."""
        past.begin(positions, is_real)  # the model makes nothing of the mask below, but GPT-2 warns without one
        output = self.decoder(tokens, attention_mask=is_real, position_ids=positions, use_cache=False, prefix_past=past)
        return output.last_hidden_state

    def logits(self, hidden: Tensor) -> Tensor:
        # Mixed precision stops short of the logits, unless the output layer keeps them fine enough in it.
        with (
            nullcontext()
            if isinstance(self.head.forward, PackedHead)
            else torch.autocast(hidden.device.type, enabled=False)
        ):
            logits = self.head(hidden.to(self.head.weight.dtype)).to(self.device, torch.float32)
        return logits if self.softcap is None else self.softcap * torch.tanh(logits / self.softcap)

    def read(self, prefixes: Sequence[Tensor | None], choice: Tensor, tokens: Tensor, mask: Tensor) -> Tensor:
        """Hidden states of whole texts, padded on either side. Gradients reach the prefixes."""
        tokens, mask = tokens.to(self.device), mask.to(self.device)
        past, start = self.past(Past, prefixes, choice.to(self.device))
        positions = positions_of(mask, start)
        if (length := int(positions.max()) + 1) > self.context:
            raise ValueError(f"A text and its prefix take {length} tokens; the model holds {self.context}. Shorten it.")
        return self.hidden(past, tokens, positions, mask.bool())

    def losses(self, hidden: Tensor, targets: Tensor, loss: TokenLoss = negative_log_likelihood) -> Tensor:
        """The loss of each target, [N, T], and 0 where it is -100.

        Logits are made only where they are scored, a few rows at a time. Each row's gradient is taken at once, so
        that nothing of the vocabulary's size waits for the backward pass.
        """
        scored = (targets != -100).to(hidden.device)
        parts = []
        for rows, wanted in zip(hidden[scored].split(LOGIT_ROWS), targets[targets != -100].split(LOGIT_ROWS)):
            leaf = rows.detach().requires_grad_(rows.requires_grad)
            part = loss(self.logits(leaf), wanted.to(self.device)).to(rows.device)
            if rows.requires_grad:
                (gradient,) = torch.autograd.grad(part.sum(), leaf)
                part = part.detach() + ((rows - rows.detach()) * gradient).sum(-1)
            parts.append(part)
        return torch.zeros(scored.shape, device=hidden.device).masked_scatter(scored, torch.cat(parts))

    @torch.no_grad()
    def encode(self, tokens: Tensor) -> Tensor:
        """The prefixes, in peft's layout, that act exactly as these tokens [N, T] would in front of a text."""
        tokens = tokens.to(self.device)
        cache, start = self.past(Cache, [None], tokens.new_zeros(len(tokens)))
        is_real = torch.ones_like(tokens, dtype=torch.bool)
        self.hidden(cache, tokens, positions_of(is_real, start), is_real)
        states = torch.stack([layer[:, :, :, : tokens.shape[1]].cpu() for layer in cache.layers])
        return states.permute(2, 4, 0, 1, 3, 5).flatten(2).float()


def positions_of(mask: Tensor, start: Tensor) -> Tensor:
    """As in peft, a text starts where its prefix ends. Padding takes no positions."""
    return start + (mask.long().cumsum(1) - 1).clamp(min=0)
