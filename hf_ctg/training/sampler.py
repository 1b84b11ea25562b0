"""The order of the training texts."""

from collections.abc import Iterator

import numpy as np
from torch.utils.data import Sampler

SORTED_BATCHES = 16


class SimilarLengths(Sampler[int]):
    """Random batches of texts of similar length. Unlike transformers' own, it repeats its order when a run resumes."""

    def __init__(self, lengths: np.ndarray, batch_size: int, seed: int) -> None:
        self.lengths, self.batch_size, self.seed, self.epoch = lengths, batch_size, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[int]:
        random = np.random.default_rng([self.seed, self.epoch])
        order = random.permutation(len(self))
        order, rest = np.split(order, [len(self) - len(self) % self.batch_size])
        blocks = np.arange(len(order)) // (SORTED_BATCHES * self.batch_size)
        batches = order[np.lexsort((self.lengths[order], blocks))].reshape(-1, self.batch_size)
        return iter(np.concatenate([random.permutation(batches).ravel(), rest]).tolist())
