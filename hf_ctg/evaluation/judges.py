"""Classifiers that say which value of an attribute a text has."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from hf_ctg.data.examples import Examples
from hf_ctg.data.loading import SUFFIXES, load_table
from hf_ctg.engine.twin import make_twin
from hf_ctg.names import find, fold
from hf_ctg.process import this_process

DEFAULT_JUDGES = {
    "sentiment": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "toxicity": "unitary/toxic-bert",
}
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
FITTING_ROWS = 2400


class Judge(Protocol):
    name: str
    labels: list[str]
    accuracy: float | None  # its own, in percent, where that is known

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Probabilities, [texts, labels]."""


class ClassifierJudge:
    """A text classifier from the Hub or a folder.

    A multi-label model is judged by its first label, against "non" plus that label: toxic and nontoxic.
    `labels` renames the model's labels, in their order.
    """

    accuracy: float | None = None

    def __init__(self, name: str, labels: Sequence[str] | None = None) -> None:
        self.name, self.encoder = name, _Encoder(AutoModelForSequenceClassification, name)
        config = self.encoder.model.config
        own = [fold(config.id2label[index]) for index in range(config.num_labels)]
        self.is_binary = config.problem_type == "multi_label_classification" or len(own) == 1
        own = [f"non{own[0]}", own[0]] if self.is_binary else own
        if labels and len(labels) != len(own):
            raise ValueError(f"{name} has {len(own)} labels ({', '.join(own)}). Give as many names for them.")
        self.labels = list(labels or own)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        logits = self.encoder(texts, lambda output, _: output.logits)
        return (torch.nn.functional.pad(logits[:, :1], (1, 0)) if self.is_binary else logits).softmax(-1).numpy()


class FittedJudge:
    """Logistic regression on sentence embeddings. Fit it on texts that the prefixes were not trained on."""

    def __init__(self, examples: Examples, encoder: str = ENCODER) -> None:
        examples.check_counts()
        if len(examples.labels) < 2:
            raise ValueError("A judge needs texts of at least two labels to learn from.")
        each = FITTING_ROWS // len(examples.labels)
        examples = examples.take(np.sort(np.concatenate([np.sort(own)[:each] for own in examples.by_label(0)])))
        self.name, self.labels = f"{encoder}, fitted on {len(examples)} texts", examples.labels
        self.encoder, self.classifier = _Encoder(AutoModel, encoder), LogisticRegression(C=3, max_iter=1000)
        features = self._embed([str(examples[index]["text"]) for index in range(len(examples))])
        self.accuracy: float | None = 100 * float(
            cross_val_score(self.classifier, features, examples.codes, cv=4).mean()
        )
        self.classifier.fit(features, examples.codes)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        return self.classifier.predict_proba(self._embed(texts))

    def _embed(self, texts: Sequence[str]) -> np.ndarray:
        sums = self.encoder(texts, lambda output, mask: (output.last_hidden_state * mask[..., None]).sum(1))
        return torch.nn.functional.normalize(sums).numpy()


@cache
def load_judge(attribute: str, source: str) -> Judge:
    """A classifier (`name`, or `name:label,label` to rename its labels), or one fitted on a file or `data:hub/id`."""
    path = Path(source).expanduser()
    is_data = path.suffix.lower() in SUFFIXES or (path.is_dir() and not (path / "config.json").exists())
    if is_data or source.startswith("data:"):
        data = load_table(source.removeprefix("data:"), attribute, "label", split="test")
        return FittedJudge(
            Examples.of(data, find(attribute, data.column_names) or find("label", data.column_names) or attribute)
        )
    name, _, labels = (source, "", "") if path.exists() else source.partition(":")
    return ClassifierJudge(name, labels.split(",") if labels else None)


def load_judges(attributes: Sequence[str], sources: Mapping[str, str]) -> dict[str, Judge]:
    """A judge for each of the attributes, and for each other one that `sources` names."""
    given = {fold(attribute): source for attribute, source in sources.items()}
    known = DEFAULT_JUDGES | given
    if missing := [attribute for attribute in attributes if fold(attribute) not in known]:
        raise ValueError(
            f"There is no judge for {missing[0]}. Name a classifier or a file of held-out labelled texts for it, "
            f"as in {missing[0]}=test.csv."
        )
    return {name: load_judge(name, known[name]) for name in dict.fromkeys([*map(fold, attributes), *given])}


class _Encoder:
    def __init__(self, kind: Any, name: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name, padding_side="right", trust_remote_code=False)
        self.model = kind.from_pretrained(name, dtype=torch.float32, trust_remote_code=False)
        self.model.to(this_process().device)

    @torch.no_grad()
    def __call__(self, texts: Sequence[str], reduce: Callable[[Any, torch.Tensor], torch.Tensor]) -> torch.Tensor:
        model, order = make_twin(self.model), torch.tensor([len(text) for text in texts]).argsort()
        length = min(self.tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 512), 512)
        parts = []
        for indices in order.split(16):
            batch = self.tokenizer(
                [texts[index] for index in indices],
                padding=True,
                truncation=True,
                max_length=length,
                return_tensors="pt",
            ).to(model.device)
            parts.append(reduce(model(**batch), batch.attention_mask).cpu())
        return torch.cat(parts)[order.argsort()]
