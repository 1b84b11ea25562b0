"""Cutting and drawing from next-token distributions, [rows, V], without sorting the vocabulary."""

import numpy as np
import torch
from torch import Tensor

NO_TOKEN = "No token is left to sample: the bans and constraints exclude them all. Loosen them."


def nucleus(logits: Tensor, top_p: float) -> Tensor:
    """Which tokens are in the smallest set of likeliest ones whose probability reaches `top_p`. Ties all stay."""
    if top_p >= 1:
        return logits > -torch.inf
    probabilities = logits.softmax(-1)
    ranked = _contenders(probabilities, top_p)
    size = (ranked.cumsum(-1) < top_p).sum(-1, keepdim=True).clamp(max=ranked.shape[-1] - 1)
    return probabilities >= ranked.gather(-1, size)


def _contenders(probabilities: Tensor, top_p: float) -> Tensor:
    """In falling order, enough of the largest probabilities to hold every row's nucleus."""
    if not probabilities.is_cpu:  # counting them would make the host wait for the device
        return probabilities.sort(descending=True).values
    values = probabilities.detach().numpy()
    # Tokens under (1 - top_p) / V cannot add up to 1 - top_p, so the nucleus is complete without them.
    count = max(int(np.count_nonzero(values >= (1 - top_p) / values.shape[-1], axis=-1).max()), 1)
    return torch.from_numpy(np.sort(np.partition(values, -count)[..., -count:])).flip(-1)


def draw(logits: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """One token per row, [rows, 1]. It takes one random number a row, where `multinomial` takes one a token."""
    cumulative = logits.softmax(-1).cumsum(-1)
    total = cumulative[:, -1:]
    if not logits.is_cpu:  # as in `multinomial`, the device does the check, so that the host need not wait
        torch._assert_async(total.isfinite().all(), NO_TOKEN)
    elif total.isnan().any():
        raise ValueError(NO_TOKEN)
    # The point lies in (0, total], so a token of probability 0 is never the first to reach it.
    chance = torch.rand(total.shape, generator=generator).to(total, non_blocking=True)
    return torch.searchsorted(cumulative, total * (1 - chance))
