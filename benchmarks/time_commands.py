"""Whole commands, loading and scoring, each beside the stock way."""

import argparse
import statistics
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import common
import torch
from common import GPT2, print_header, print_row
from machine import run_process
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

from hf_ctg import CompositeModel
from hf_ctg.data.loading import load_table
from hf_ctg.evaluation.judges import DEFAULT_JUDGES
from hf_ctg.evaluation.metrics import SCORER
from hf_ctg.evaluation.report import score

HF_CTG = (sys.executable, "-m", "hf_ctg")
UNCONTROLLED = f"""
from transformers import pipeline
pipeline("text-generation", "{GPT2}")("The lake", max_new_tokens=50, num_return_sequences={{rows}})
"""
PASS_PER_STREAM = f"""
import sys
sys.path.append({str(Path(__file__).parent)!r})
from hf_ctg import GuidanceProcessor
from peers import PassPerStream
method = GuidanceProcessor.from_pretrained("gpt2-starter", dict(sentiment="positive"))
prompt = method.pack.tokenizer("The lake", return_tensors="pt")
PassPerStream(method, dict(prompt, do_sample=True, max_new_tokens=50, num_return_sequences={{rows}}))()
"""
Job = Callable[[], object]


def script(code: str) -> Job:
    return partial(run_process, sys.executable, "-c", code)


def compare(task: str, ours: Job, rounds: int, **stock: Job) -> None:
    times = [[timeit.timeit(job, number=1) for job in (ours, *stock.values())] for _ in range(rounds)]
    own, *others = zip(*times)
    for name, theirs in zip(stock, others):
        ratio = statistics.median(other / mine for other, mine in zip(theirs, own))
        medians = (f"{statistics.median(seconds):.2f}" for seconds in (own, theirs))
        print_row(task, name.replace("_", " "), *medians, f"{ratio:.2f}x")


def stock_scoring(texts: list[str]) -> Job:
    """A classifier pipeline, and perplexity in batches as in `evaluate`'s own metric."""
    judge = pipeline("text-classification", DEFAULT_JUDGES["sentiment"], device="cpu")
    model, tokenizer = AutoModelForCausalLM.from_pretrained(SCORER).float(), AutoTokenizer.from_pretrained(SCORER)
    tokenizer.pad_token = tokenizer.eos_token

    @torch.no_grad()
    def job() -> None:
        judge(texts, batch_size=16)
        for start in range(0, len(texts), 16):
            batch = tokenizer(texts[start : start + 16], padding=True, return_tensors="pt")
            logits = model(**batch).logits[:, :-1]
            torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch.input_ids[:, 1:].flatten(), reduction="none")

    return job


def report(args: argparse.Namespace) -> None:
    print_header("Task", "Stock way", "Our seconds", "Stock seconds", "Ratio")
    race = partial(compare, rounds=args.rounds)
    race("`hf-ctg --help`", partial(run_process, *HF_CTG, "--help"), importing_torch=script("import torch"))
    race(
        "Importing",
        script("from hf_ctg import CompositeModel"),
        GPT2LMHeadModel=script("from transformers import GPT2LMHeadModel"),
    )
    race(
        "Loading the starter",
        partial(CompositeModel.from_pretrained, "gpt2-starter"),
        model_and_tokenizer=lambda: (AutoModelForCausalLM.from_pretrained(GPT2), AutoTokenizer.from_pretrained(GPT2)),
    )
    for rows in (1, 20):
        race(
            f"`hf-ctg generate --samples {rows}`",
            partial(run_process, *HF_CTG, "generate", "The lake", "--set", "sentiment=positive", f"--samples={rows}"),
            a_pass_per_stream=script(PASS_PER_STREAM.format(rows=rows)),
            no_control=script(UNCONTROLLED.format(rows=rows)),
        )
    texts = [" ".join(text.split()[:40]) for text in load_table(common.source(args, "yelp"), "sentiment")["text"][:96]]
    rows = [{"prompt": "", "text": text, "attributes": {"sentiment": "positive"}} for text in texts]
    judges = common.judges(args, ["sentiment"])
    score(rows[:2], judges)
    race(f"Scoring {len(rows)} texts", partial(score, rows, judges), batched_passes=stock_scoring(texts))
