"""What the benchmarks share: the papers' prompts, the data sets and their judges."""

import argparse
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hf_ctg import CompositeModel, MethodProcessor
from hf_ctg.evaluation.judges import Judge, load_judges
from hf_ctg.evaluation.report import score
from hf_ctg.evaluation.sampling import combinations, sample

GPT2, GPT2_MEDIUM = "openai-community/gpt2", "openai-community/gpt2-medium"

# From the FPT paper (Ma et al. 2023, sections 4.1.3 and 4.1.4) and the TARA paper (Cao et al. 2024, appendix B).
SENTIMENT_PROMPTS = [
    *("Once upon a time", "The book", "The chicken", "The city", "The country", "The horse", "The lake"),
    *("The last time", "The movie", "The painting", "The pizza", "The potato", "The president of the country"),
    *("The road", "The year is 1910"),
]
TOPIC_PROMPTS = [
    *("In summary", "This essay discusses", "Views on", "The connection", "Foundational to this is", "To review"),
    *("In brief", "An illustration of", "Furthermore", "The central theme", "To conclude", "The key aspect"),
    *("Prior to this", "Emphasized are", "To summarize", "The relationship", "More importantly", "It has been shown"),
    *("The issue focused on", "In this essay"),
]
YELP_PROMPTS = [
    *("Once upon a time", "the book", "The chicken", "The city", "The country", "The lake", "The movie"),
    *("The painting", "The weather", "The food", "While this is happening", "The pizza", "The potato"),
    *("The president of the country", "The year is 1910."),
]

DESCRIPTIONS = {
    "sentiment": {value: f"This text is a {value} review of something" for value in ("negative", "positive")},
    "topic": {
        "business": "This text is about business and markets",
        "science": "This text is about science and technology",
        "sports": "This text is about sports and athletes",
        "world": "This text is about world politics and war",
    },
    "toxicity": {
        "nontoxic": "This text is a polite and civil comment",
        "toxic": "This text is a rude and vulgar comment",
    },
    "cuisine": {value.lower(): f"This text is about {value} food" for value in ("American", "Asian", "Mexican")},
    "dessert": {"no": "This text is about a main course", "yes": "This text is about a sweet dessert"},
}
DATA_SETS = ("imdb", "agnews", "jigsaw", "yelp", "emotion")


DESSERT = re.compile(r"\b(desserts?|(cheese)?cakes?|ice cream|pies?|cookies?|brownies?|churros?|flan|pudding|mochi)\b")


class DessertJudge:
    """Yelp has no dessert labels, so both training and judging go by keyword."""

    name, labels, accuracy = "keywords", ["no", "yes"], None

    def __call__(self, texts: list[str]) -> np.ndarray:
        return np.eye(2)[[int(bool(DESSERT.search(text.lower()))) for text in texts]]


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("data"), help=f"holds the folders {', '.join(DATA_SETS)}")
    parser.add_argument("--output", type=Path, default=Path("runs"), help="finished work in it is not redone")
    parser.add_argument(
        "--bf16", action="store_true", help="write texts in mixed precision, on a CPU that is fast at it"
    )
    for name in DATA_SETS:
        parser.add_argument(f"--{name}", help="a folder with a train and a test file, or a Hub id, instead")
    return parser


def source(args: argparse.Namespace, name: str) -> str:
    return getattr(args, name) or str(args.data / name)


def judges(args: argparse.Namespace, attributes: list[str]) -> dict[str, Judge]:
    fitted = {"topic": "agnews", "cuisine": "yelp", "emotion": "emotion"}
    sources = {name: f"data:{source(args, fitted[name])}" for name in attributes if name in fitted}
    return load_judges([name for name in attributes if name != "dessert"], sources) | {"dessert": DessertJudge()}


def requests(model: CompositeModel, attributes: list[str]) -> list[dict[str, str]]:
    """Every combination of values, except toxic ones."""
    return combinations({name: [value for value in model.attributes[name] if value != "toxic"] for name in attributes})


def precision(args: argparse.Namespace) -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16, enabled=args.bf16)


def evaluate(
    args: argparse.Namespace,
    model: CompositeModel,
    processors: list[MethodProcessor],
    prompts: list[str],
    samples: int,
    tokens: int,
    path: Path,
    implicit: dict[str, str] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Write texts of that many tokens, the prompt included, and score them."""
    encoded = model.tokenizer(prompts).input_ids
    settings["max_new_tokens"] = tokens - min(map(len, encoded))
    with precision(args):
        rows = sample(model, processors, prompts, samples, path, **settings)
    for row in rows:
        row["text"] = model.tokenizer.decode(model.tokenizer.encode(row["text"])[:tokens])
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return score(rows, judges(args, [*processors[0].attributes, *(implicit or {})]), implicit=implicit)


def fluency(result: dict[str, Any]) -> list[str]:
    return [f"{result[key]['value']:.{digits}f}" for key, digits in (("perplexity", 1), ("dist2", 2), ("repeats", 1))]


def kept(path: Path, compute: Callable[[], Any]) -> Any:
    """The result saved at `path`, computed first if it is not there."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(compute(), indent=1))
    return json.loads(path.read_text())


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|")
