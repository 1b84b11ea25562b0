"""Times controlled generation beside its peers, in turns, in one run. Run it on a quiet machine.

    python benchmarks/speed.py [--cells targets|grid|all] [--device cuda --dtype bfloat16]

The peer is the faster of one cached stock pass per stream and, for FPT with one attribute, transformers' own
`guidance_scale`. Times do not depend on what the prefixes have learned, so they are made from descriptions.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
import transformers
from common import DESCRIPTIONS, GPT2, GPT2_MEDIUM, print_header, print_row
from machine import PeakMemory, floor, measure_machine
from peers import guidance_scale, pass_per_stream

from hf_ctg import CompositeModel
from hf_ctg.methods.catalog import make_processor
from hf_ctg.packs.storage import load_base

SMOL = "HuggingFaceTB/SmolLM2-135M"
REQUEST = {"sentiment": "positive", "toxicity": "nontoxic", "topic": "sports"}


@dataclass
class Cell:
    model: str
    method: str
    attributes: int
    rows: int
    route: str = "fused"
    prompt: int = 5
    new: int = 50


TARGETS = [
    *(
        Cell(GPT2, method, count, rows)
        for method, count in (("fpt", 1), ("fpt", 3), ("tara", 2), ("guidance", 2))
        for rows in (1, 20)
    ),
    Cell(SMOL, "fpt", 2, 5),
    Cell(GPT2, "fpt", 3, 1, "plain"),
]
GRID = [
    Cell(GPT2, "guidance", 1, 1, "plain"),
    Cell(GPT2, "tara", 1, 5, "plain"),
    Cell(GPT2, "guidance", 3, 1, "pipeline"),
    Cell(GPT2, "tara", 1, 64),
    Cell(GPT2, "fpt", 1, 5, prompt=500),
    Cell(GPT2, "guidance", 1, 1, new=400),
    Cell(GPT2_MEDIUM, "guidance", 1, 1),
]


@lru_cache(1)
def load(name: str, device: str, dtype: str) -> CompositeModel:
    model = CompositeModel(load_base(name, dtype=dtype).to(device))
    for attribute in REQUEST:
        model.add_attribute(attribute, DESCRIPTIONS[attribute])
    return model


def timed(generate: Callable[..., Any], new: int) -> tuple[float, float, float]:
    """Seconds in all, seconds to the first token, and peak bytes."""

    def stamp(ids: torch.Tensor, _: Any) -> torch.Tensor:
        stamps.append(time.perf_counter())
        return ids.new_zeros(len(ids), dtype=torch.bool)

    stamps: list[float] = []
    with PeakMemory() as memory:
        start = time.perf_counter()
        generate(max_new_tokens=new, min_new_tokens=new, stopping_criteria=[stamp])
        return time.perf_counter() - start, stamps[0] - start, memory.peak()


def measure(cell: Cell, args: argparse.Namespace, machine: tuple[float, float]) -> None:
    model = load(cell.model, args.device, args.dtype)
    processor = make_processor(cell.method, model, dict(list(REQUEST.items())[: cell.attributes]))
    ids = (
        model.tokenizer("The lake was quiet and " * 100, return_tensors="pt")
        .input_ids[:, : cell.prompt]
        .to(args.device)
    )
    sampling = {
        "do_sample": True,
        "top_k": 0,
        "num_return_sequences": cell.rows,
        "pad_token_id": model.tokenizer.eos_token_id,
    }
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), **sampling}
    pipeline = transformers.pipeline("text-generation", model=model, tokenizer=model.tokenizer, device=args.device)
    static = {"cache_implementation": "static"} if args.device != "cpu" else {}  # which compiles the decode step
    routes = {
        "fused": lambda **own: model.generate(**inputs, logits_processor=[processor], **static, **own),
        "plain": lambda **own: model.base.generate(**inputs, logits_processor=[processor], **own),
        "pipeline": lambda **own: pipeline(
            model.tokenizer.decode(ids[0]), logits_processor=[processor], **sampling, **own
        ),
    }
    contenders = {
        "ours": routes[cell.route],
        "stock": lambda **own: model.base.generate(**inputs, **own),
        "passes": lambda **own: pass_per_stream(processor, inputs | own),
    }
    if (cell.method, cell.attributes) == ("fpt", 1):
        contenders["guidance_scale"] = lambda **own: guidance_scale(processor, inputs | own)
    timed(contenders["ours"], cell.new if static else 2)  # packs the weights, or compiles
    rounds = [{name: timed(run, cell.new) for name, run in contenders.items()} for _ in range(args.rounds)]

    def median(figure: Callable[[dict[str, Any]], float]) -> float:
        return statistics.median(map(figure, rounds))

    peer = min(contenders.keys() - {"ours", "stock"}, key=lambda name: median(lambda times: times[name][0]))
    ours = median(lambda times: times["ours"][0]) / cell.new
    print_row(
        cell.model.split("/")[-1],
        *(cell.method, cell.route, cell.attributes, cell.rows, f"{cell.prompt}+{cell.new}", f"{1000 * ours:.1f}"),
        f"{1000 * floor(model, processor, cell.rows, machine):.1f}",
        *(f"{median(lambda times, name=name: times[name][0] / times['ours'][0]):.2f}x" for name in (peer, "stock")),
        " / ".join(f"{1000 * median(lambda times, name=name: times[name][1]):.0f}" for name in ("ours", peer)),
        " / ".join(f"{median(lambda times, name=name: times[name][2]) / 2**20:.0f}" for name in ("ours", peer)),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cells", choices=("targets", "grid", "all"), default="all")
    parser.add_argument("--only", type=int, nargs="+", help="only the cells at these places in the list, from 0")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    rates = measure_machine(arguments.device, getattr(torch, arguments.dtype))
    print(f"Memory: {rates[0] / 1e9:.0f} GB/s. Matrix products: {rates[1] / 1e9:.0f} GFLOP/s.\n")
    print_header(
        *("Model", "Method", "Route", "Attributes", "Rows", "Tokens", "ms a token", "Floor", "Against the peer"),
        *("Against no control", "First token, ms: ours / peer", "Peak MB: ours / peer"),
    )
    for place, chosen in enumerate({"targets": TARGETS, "grid": GRID, "all": TARGETS + GRID}[arguments.cells]):
        if not arguments.only or place in arguments.only:
            measure(chosen, arguments, rates)
