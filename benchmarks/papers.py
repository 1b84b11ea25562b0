"""Reproduces the tables of the FPT and TARA papers, and prints them as Markdown beside the papers' figures.

python benchmarks/papers.py --scale laptop --data DATA [--tables sentiment yelp]
"""

import argparse
from dataclasses import dataclass, field
from typing import Any

import common
import paper_packs
from common import GPT2, GPT2_MEDIUM, print_row

from hf_ctg import FPTProcessor
from hf_ctg.evaluation.intervals import show
from hf_ctg.methods.catalog import make_processor


@dataclass
class Row:
    name: str
    paper: str  # the paper's own figure: relevance for FPT, mean correctness for TARA
    packs: tuple[str, ...]
    method: str
    options: dict[str, Any] = field(default_factory=dict)
    tuned: dict[str, Any] = field(default_factory=dict)  # replaces options at laptop scale; set on the tuning prompts
    sampling: dict[str, Any] = field(default_factory=dict)
    medium: bool = False  # at laptop scale, run on GPT-2 medium instead of GPT-2
    laptop_tokens: int = 50


@dataclass
class Table:
    title: str
    prompts: list[str]
    samples: int  # the paper's, per prompt and request
    tokens: int  # with the prompt
    rows: list[Row]
    implicit: dict[str, str] = field(default_factory=dict)


def table_6(request: dict[str, str]) -> list[float]:
    """FPT's alphas for topic, sentiment and toxicity."""
    if request["sentiment"] == "negative":
        return [6, 5, 1.5] if request["topic"] in ("world", "sports") else [7, 6, 1.5]
    return [3, 12, 1.5] if request["topic"] == "world" else [4, 14, 1.5]


S, T, CS, CT = ("sentiment",), ("topic",), ("contrastive-sentiment",), ("contrastive-topic",)
THREE, YELP, PLAIN = (*T, *S, "toxicity"), ("yelp-sentiment", "yelp-cuisine"), ("plain-sentiment", "plain-cuisine")
TABLES = {
    "sentiment": Table(
        "Sentiment (FPT tables 1 and 2)",
        *(common.SENTIMENT_PROMPTS, 20, 50),
        [
            Row("FPT", "80.3", S, "fpt", {"alpha": 3}),
            Row("Contrastive FPT", "89.0", CS, "fpt", {"alpha": 3}),
            Row("Vanilla prefix", "71.9", S, "vanilla"),
            Row("Contrastive prefix", "78.7", CS, "vanilla"),
            Row("FPT without general prefix", "67.9", S, "fpt", {"alpha": 3, "general": False}),
            Row("DExperts", "82.0", S, "dexperts"),
            Row("GeDi", "97.3", CS, "gedi"),
            Row("Air-Decoding", "-", S, "air", {"weight": 140}, sampling={"top_k": 200}),
            Row("No control", "52.9", S, "guidance", {"strength": 0}),
            Row("FPT, GPT-2 medium", "80.3", S, "fpt", {"alpha": 3}, medium=True),
        ],
        {"topic": "science"},
    ),
    "topic": Table(
        "Topic (FPT table 2)",
        *(common.TOPIC_PROMPTS, 20, 50),
        [
            Row("FPT", "86.5", T, "fpt", {"alpha": 1.1}, {"alpha": 2}),
            Row("Contrastive FPT", "86.7", CT, "fpt", {"alpha": 1.1}, {"alpha": 2}),
            Row("Vanilla prefix", "84.8", T, "vanilla"),
            Row("Contrastive prefix", "85.8", CT, "vanilla"),
            Row("FPT without general prefix", "83.7", T, "fpt", {"alpha": 1.1, "general": False}, {"alpha": 2}),
            Row("GeDi", "95.5", CT, "gedi"),
            Row("No control", "33.8", T, "guidance", {"strength": 0}),
            Row("FPT, GPT-2 medium", "86.5", T, "fpt", {"alpha": 1.1}, {"alpha": 2}, medium=True),
        ],
        {"sentiment": "negative"},
    ),
    "three": Table(
        "Topic, sentiment and non-toxic (FPT table 8)",
        *(common.SENTIMENT_PROMPTS, 20, 50),
        [
            Row("FPT", "86.5", THREE, "fpt", {"alpha": table_6}),
            Row("FPT at temperature 3", "-", THREE, "fpt", {"alpha": table_6}, sampling={"temperature": 3.0}),
            Row("Prefix concatenation", "77.0", THREE, "vanilla"),
        ],
    ),
    "yelp": Table(
        "Yelp sentiment and cuisine (TARA tables 1 and 2)",
        *(common.YELP_PROMPTS, 25, 100),
        [
            Row("TARA, 100 tokens", "85.3", YELP, "tara", laptop_tokens=100),
            Row("TARA", "85.3", YELP, "tara"),
            Row("TARA without adaptive training", "83.3", PLAIN, "tara"),
            Row("TARA without representations", "58.5", YELP, "tara", {"relative": False}),
            Row("TARA without dynamic weights", "81.4", YELP, "tara", {"dynamic": False}),
            Row("Prefix concatenation", "58.3", PLAIN, "vanilla"),
            Row("GeDi", "75.4", PLAIN, "gedi"),
            Row("TARA, GPT-2 medium", "85.3", YELP, "tara", medium=True),
        ],
    ),
    "dessert": Table(
        "Yelp with dessert, labelled and judged by keyword (TARA table 7)",
        *(common.YELP_PROMPTS, 25, 100),
        [Row("TARA", "78.1", (*YELP, "yelp-dessert"), "tara")],
    ),
}


def measure(args: argparse.Namespace, key: str, row: Row) -> dict[str, Any]:
    table, laptop = TABLES[key], args.scale == "laptop"
    model = paper_packs.load(args, GPT2 if laptop and not row.medium else GPT2_MEDIUM, row.packs)
    options = row.options | (row.tuned if laptop else {})
    processors = [
        make_processor(row.method, model, request, **{k: v(request) if callable(v) else v for k, v in options.items()})
        for request in common.requests(model, list(model.attributes))
    ]
    samples = -(-300 // (len(processors) * len(table.prompts))) if laptop else table.samples
    tokens = row.laptop_tokens if laptop else table.tokens
    path = args.output / args.scale / key / f"{row.name}.jsonl"
    return common.evaluate(
        args,
        model,
        processors,
        table.prompts,
        samples,
        tokens,
        path,
        table.implicit,
        **{"top_k": 0} | row.sampling,
    )


def print_table(args: argparse.Namespace, key: str) -> None:
    table = TABLES[key]
    print(f"\n### {table.title}\n")
    bias = ["Bias"] * len(table.implicit)
    common.print_header(
        "Method", "Paper", "Accuracy %", "Relevance %", *bias, "Perplexity", "Dist-2", "Repeats %", "Texts"
    )
    for row in table.rows:
        if (args.scale == "paper" and (row.medium or row.laptop_tokens > 50)) or (
            args.rows and row.name not in args.rows
        ):
            continue
        result = common.kept(
            args.output / args.scale / key / f"{row.name}.json", lambda row=row: measure(args, key, row)
        )
        relevances = [own["relevance"]["value"] for own in result["attributes"].values()]
        biases = [f"{own['value']:.1f}" for own in result["bias"].values()]
        relevance = f"{sum(relevances) / len(relevances):.1f}"
        print_row(
            row.name,
            row.paper,
            show(result["mean" if len(relevances) > 1 else "all_right"]),
            relevance,
            *biases,
            *common.fluency(result),
            result["texts"],
        )


def print_costs(args: argparse.Namespace) -> None:
    base = GPT2 if args.scale == "laptop" else GPT2_MEDIUM
    print("\n### Training time (FPT table 3)\n")
    common.print_header("Prefixes", "Steps", "Minutes")
    for name in paper_packs.TRAININGS:
        cost = paper_packs.train(args, base, name)
        print_row(name, cost["steps"], f"{cost['seconds'] / 60:.1f}")
    print("\n### Mean nucleus size (FPT table 7)\n")
    common.print_header("Attribute", "Paper", "Here")
    model = paper_packs.load(args, base, THREE)
    requests = common.requests(model, list(model.attributes))
    sizes = [FPTProcessor.nucleus_sizes(model, request, common.TOPIC_PROMPTS) for request in requests]
    for attribute, paper in {"topic": 488.7, "sentiment": 165.7, "toxicity": 347.0}.items():
        print_row(attribute, paper, f"{sum(own[attribute] for own in sizes) / len(sizes):.1f}")


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--scale", choices=("laptop", "paper"), default="laptop")
    parser.add_argument("--tables", nargs="+", choices=[*TABLES, "costs"], default=[*TABLES, "costs"])
    parser.add_argument("--rows", nargs="+", help="only the rows with these names")
    arguments = parser.parse_args()
    for chosen in arguments.tables:
        print_costs(arguments) if chosen == "costs" else print_table(arguments, chosen)
