"""Scores a set of generated texts, or audits a data set."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hf_ctg.data.examples import Examples
from hf_ctg.data.files import Row, read_rows
from hf_ctg.evaluation.intervals import Estimate, percentage, show
from hf_ctg.evaluation.judges import Judge
from hf_ctg.evaluation.metrics import SCORER, AllRight, Bias, Control, Diversity, Perplexity
from hf_ctg.model import CompositeModel
from hf_ctg.names import choose, find, fold
from hf_ctg.packs.identity import public_name
from hf_ctg.packs.pack import Pack


def read_texts(path: Path, attributes: Mapping[str, str] | None = None) -> list[Row]:
    """Rows of `text`, `prompt` and `attributes`. The argument stands in where a row names no attributes."""
    rows = []
    for line, row in read_rows(path, ["text"]):
        if not row:
            continue
        wanted = row.get("attributes") or attributes
        if not isinstance(row.get("text"), str):
            raise ValueError(f"{path}, line {line}: the text is empty or missing. Mend or remove the line.")
        if not isinstance(wanted, Mapping) or not wanted:
            raise ValueError(
                f'{path}, line {line}: no attributes are named. Add "attributes": {{"sentiment": "positive"}}, '
                "or give them for all texts."
            )
        rows.append({"prompt": str(row.get("prompt", "")), "text": row["text"], "attributes": wanted})
    if not rows:
        raise ValueError(f"{path} has no texts to score.")
    return rows


def label_indices(requests: Sequence[Mapping[str, Any]], judges: Mapping[str, Judge]) -> list[dict[str, int]]:
    """Each request with its values as numbers of the judges' labels."""

    def index(attribute: str, value: object) -> int:
        judge = judges[choose(attribute, judges, "attribute (there is no judge for it)")]
        if (label := find(value, judge.labels)) is None:
            raise ValueError(
                f"The judge for {attribute} ({judge.name}) has the labels {', '.join(judge.labels)}, but not "
                f"{value!r}. Use another judge, or rename its labels as in name:negative,positive."
            )
        return judge.labels.index(label)

    return [{fold(name): index(name, value) for name, value in request.items()} for request in requests]


def score(
    rows: Sequence[Row],
    judges: Mapping[str, Judge],
    scorer: str | CompositeModel = SCORER,
    implicit: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """All metrics for rows as `read_texts` gives them. `implicit` names values to measure FPT's bias for."""
    texts = [row["text"] for row in rows]
    *wanted, biases = label_indices([*(row["attributes"] for row in rows), implicit or {}], judges)
    names = dict.fromkeys(name for own in wanted for name in own)
    found = {name: judges[name](texts) for name in names | biases}
    control = {}
    for name in names:
        asked = [index for index, own in enumerate(wanted) if name in own]
        control[name] = Control().compute(predictions=found[name][asked], references=[wanted[i][name] for i in asked])
    verdicts = [[found[name][index].argmax() for name in own] for index, own in enumerate(wanted)]
    fluency = Perplexity().compute(predictions=texts, model=scorer)
    continuations = [row["text"].removeprefix(row["prompt"]) for row in rows]
    return {
        "texts": len(rows),
        "attributes": control,
        **AllRight().compute(predictions=verdicts, references=[list(own.values()) for own in wanted]),
        "bias": {name: Bias().compute(predictions=found[name][:, index])["bias"] for name, index in biases.items()},
        **{key: fluency[key] for key in ("perplexity", "too_short")},
        **Diversity().compute(predictions=continuations, references=[json.dumps(r, sort_keys=True) for r in wanted]),
        "judges": {name: {"name": judges[name].name, "accuracy": judges[name].accuracy} for name in found},
    }


def summary(result: Mapping[str, Any]) -> dict[str, str]:
    """The figures of `score` in words, for a table or a model card."""
    lines = {"texts": str(result["texts"])}
    for name, own in result["attributes"].items():
        lines |= {f"{name} accuracy %": show(own["accuracy"]), f"{name} relevance %": show(own["relevance"])}
    if len(result["attributes"]) > 1:
        lines |= {"mean accuracy %": show(result["mean"]), "all right %": show(result["all_right"])}
    lines |= {f"{name} bias": show(bias) for name, bias in result["bias"].items()}
    if result["too_short"]:
        lines["texts too short for a perplexity"] = str(result["too_short"])
    return lines | {
        "perplexity": show(result["perplexity"]),
        f"Dist-2, pools of {result['pool']}": show(result["dist2"], 2),
        "repeats %": show(result["repeats"]),
        "words": show(result["words"]),
    }


def judge_lines(result: Mapping[str, Any]) -> dict[str, str]:
    return {
        f"{name} judge": public_name(own["name"])
        + (f", itself {own['accuracy']:.1f}% right" if own["accuracy"] else "")
        for name, own in result["judges"].items()
    }


def record(pack: Pack, results: Mapping[str, Mapping[str, Any]], scorer: str = SCORER) -> None:
    """Note results of `score`, by caption, with each attribute that they are about, and so in the model card."""
    for caption, result in results.items():
        title = f"{caption}, {' + '.join(result['attributes'])}"
        for name in result["attributes"]:
            pack.records[pack.attribute(name)].results |= {
                title: "; ".join(f"{key} {value}" for key, value in summary(result).items()),
                "judge": judge_lines(result)[f"{name} judge"],
                "perplexity under": public_name(scorer),
            }


def audit(examples: Examples, judges: Mapping[str, Judge], rows: int = 400) -> dict[str, dict[str, Estimate]]:
    """The share of texts, overall and per label, that each judge gives to each of its values.

    A value that most texts have is an implicit attribute: a prefix trained on the data will learn it too.
    """
    sample = [examples[index] for index in np.random.default_rng(0).permutation(len(examples))[:rows]]
    labels = np.array([example["label"] for example in sample])
    parts = {"(all)": np.ones(len(labels), bool)} | {label: labels == label for label in sorted(set(labels))}
    shares = {}
    for name, judge in judges.items():
        verdicts = judge([str(example["text"]) for example in sample]).argmax(1)
        for index, value in enumerate(judge.labels):
            shares[f"{name}={value}"] = {part: percentage(verdicts[own] == index) for part, own in parts.items()}
    return shares
