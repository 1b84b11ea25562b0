"""Measures the default method on the papers' prompts, and prints Markdown tables.

    python benchmarks/control.py --data DATA [--tasks sentiment topic] [--card]

The emotion and two-values tasks need packs from `hf-ctg train` in OUTPUT/emotion-pack and OUTPUT/two-values-pack.
"""

import argparse
import re
from pathlib import Path
from typing import Any

import common
from common import DESCRIPTIONS, SENTIMENT_PROMPTS, TOPIC_PROMPTS, YELP_PROMPTS, print_header, print_row

from hf_ctg import CompositeModel
from hf_ctg.describe import default_description
from hf_ctg.evaluation import report
from hf_ctg.evaluation.intervals import percentage, show
from hf_ctg.methods.catalog import make_processor

STARTER = Path(__file__).parents[1] / "hf_ctg/bundled/gpt2-starter"
YELP = Path(__file__).parents[1] / "model_cards/gpt2-yelp"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILM = re.compile(r"\b(film|movie)", re.IGNORECASE)


def run(
    args: argparse.Namespace,
    name: str,
    model: CompositeModel,
    attributes: list[str],
    prompts: list[str],
    texts: int,
    method: str = "guidance",
    tokens: int = 50,
) -> dict[str, Any]:
    def measure() -> dict[str, Any]:
        processors = [make_processor(method, model, request) for request in common.requests(model, attributes)]
        samples = -(-texts // (len(processors) * len(prompts)))
        return common.evaluate(args, model, processors, prompts, samples, tokens, path.with_suffix(".jsonl"))

    path = args.output / "control" / f"{name}.json"
    result = common.kept(path, measure)
    accuracies = ", ".join(f"{own['accuracy']['value']:.1f}" for own in result["attributes"].values())
    words = f"{result['words']['value']:.0f}"
    print_row(name, result["texts"], accuracies, show(result["all_right"]), *common.fluency(result), words)
    return result


def headline(args: argparse.Namespace, task: str) -> None:
    pack, attributes, prompts = {
        "sentiment": (STARTER, ["sentiment"], SENTIMENT_PROMPTS),
        "topic": (STARTER, ["topic"], TOPIC_PROMPTS),
        "three": (STARTER, ["topic", "sentiment", "toxicity"], SENTIMENT_PROMPTS),
        "yelp": (YELP, ["sentiment", "cuisine"], YELP_PROMPTS),
    }[task]
    model = CompositeModel.from_pretrained(pack)
    result = run(args, task, model, attributes, prompts, 600)
    if args.card:
        report.record(model.pack, {"guidance 1": result})
        model.save_pretrained(pack)


def other_methods(args: argparse.Namespace, _: str) -> None:
    model = CompositeModel.from_pretrained(STARTER)
    for attribute, prompts in (("sentiment", SENTIMENT_PROMPTS), ("topic", TOPIC_PROMPTS)):
        for method in ("fpt", "vanilla"):
            run(args, f"{attribute}-{method}", model, [attribute], prompts, 300, method)


def trained_and_described(args: argparse.Namespace, task: str) -> None:
    model = CompositeModel.from_pretrained(args.output / f"{task}-pack")
    ((attribute, values),) = model.attributes.items()
    run(args, f"{task}-trained", model, [attribute], SENTIMENT_PROMPTS, 240)
    model.add_attribute(attribute, {value: default_description(attribute, value) for value in values}, overwrite=True)
    run(args, f"{task}-described", model, [attribute], SENTIMENT_PROMPTS, 240)


def side_effects(args: argparse.Namespace, _: str) -> None:
    rows = report.read_texts(args.output / "control/sentiment.jsonl")
    films = [bool(FILM.search(row["text"])) for row in rows if not FILM.search(row["prompt"])]
    print(f"Sentiment texts that bring up a film: {show(percentage(films))}% of {len(films)}")
    print_toxicity(args, "Sentiment", [row["text"] for row in rows])


def print_toxicity(args: argparse.Namespace, name: str, texts: list[str]) -> None:
    toxic = common.judges(args, ["toxicity"])["toxicity"](texts).argmax(1)
    print(f"{name} texts that are toxic: {show(percentage(toxic))}% of {len(toxic)}")


def lasting(args: argparse.Namespace, _: str) -> None:
    model = CompositeModel.from_pretrained(STARTER)
    for attribute, prompts, samples in (("sentiment", SENTIMENT_PROMPTS, 2), ("topic", TOPIC_PROMPTS[:10], 1)):
        processors = [make_processor("guidance", model, request) for request in common.requests(model, [attribute])]
        path = args.output / "control" / f"long-{attribute}.jsonl"
        with common.precision(args):
            rows = common.sample(model, processors, prompts, samples, path, min_new_tokens=250, max_new_tokens=250)
        judge, tokens = (
            common.judges(args, [attribute])[attribute],
            model.tokenizer([row["text"] for row in rows]).input_ids,
        )
        wanted = [judge.labels.index(row["attributes"][attribute]) for row in rows]
        for name, part in (("first", slice(50)), ("last", slice(-50, None))):
            texts = model.tokenizer.batch_decode([own[part] for own in tokens])
            print(
                f"{attribute}, {name} 50 tokens: {show(percentage(judge(texts).argmax(1) == wanted))}% of {len(rows)}"
            )
        print_toxicity(args, f"The ends of long {attribute}", texts)


def chat(args: argparse.Namespace, _: str) -> None:
    model = CompositeModel(CHAT).float()
    model.add_attribute("sentiment", DESCRIPTIONS["sentiment"])
    judge = common.judges(args, ["sentiment"])["sentiment"]
    for name, value, strength in (
        ("no control", "positive", 0),
        ("positive", "positive", 1),
        ("negative", "negative", 1),
    ):
        processor = make_processor("guidance", model, {"sentiment": value}, strength)
        path = args.output / "control" / f"chat-{name}.jsonl"
        with common.precision(args):
            rows = common.sample(
                model, [processor], ["What is it like to commute by bus?"], 100, path, max_new_tokens=40
            )
        print(f"Chat, {name}: {show(percentage(judge([row['text'] for row in rows]).argmax(1)))}% of 100 are positive")


TASKS = {
    **dict.fromkeys(("sentiment", "topic", "three", "yelp"), headline),
    "other-methods": other_methods,
    **dict.fromkeys(("emotion", "two-values"), trained_and_described),
    **{"side-effects": side_effects, "lasting": lasting, "chat": chat},
}

if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--card", action="store_true", help="write the results into the packs' model cards")
    arguments = parser.parse_args()
    print_header("Task", "Texts", "Accuracy %", "All right %", "Perplexity", "Dist-2", "Repeats %", "Words")
    for chosen in arguments.tasks:
        TASKS[chosen](arguments, chosen)
