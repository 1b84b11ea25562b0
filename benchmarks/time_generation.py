"""Controlled generation beside its peers and uncontrolled stock `generate`.

The peer is the faster of one cached stock pass per stream and, for FPT with one attribute, transformers' own
`guidance_scale`.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
import transformers
from common import GPT2, GPT2_MEDIUM, print_header, print_row
from machine import PeakMemory, floor, measure_machine
from peers import PassPerStream, guidance_scale
from subjects import COLUMNS, SHAPES, SMOL, Cell

CELLS = {
    "targets": [
        *(
            Cell(GPT2, method, count, rows)
            for method, count in (("fpt", 1), ("fpt", 3), ("tara", 2), ("guidance", 2))
            for rows in (1, 20)
        ),
        Cell(GPT2, "fpt", 3, 1, "plain"),
        Cell(SMOL, "fpt", 2, 5),
    ],
    "grid": [
        Cell(GPT2, "tara", 1, 64),
        Cell(GPT2, "guidance", 1, 5),
        Cell(GPT2, "tara", 1, 1, new=400),
        Cell(GPT2, "fpt", 1, 1, prompt=500),
        Cell(GPT2, "guidance", 3, 1, "pipeline"),
        Cell(GPT2, "guidance", 1, 1, "plain"),
        Cell(GPT2, "fpt", 1, 1, "plain"),
        Cell(GPT2, "tara", 1, 20, "plain"),
        Cell(GPT2_MEDIUM, "guidance", 1, 1),
        Cell(SMOL, "tara", 1, 1),
    ],
    "gpu": [
        Cell(shape, method, 3, rows, "compiled", dtype="bfloat16")
        for shape in SHAPES
        for method, rows in (("fpt", 1), ("guidance", 1), ("guidance", 20))
    ],
}
Contenders = dict[str, Callable[..., Any]]


class Timing(NamedTuple):
    seconds: float
    first_token: float
    peak_bytes: float


def timed(generate: Callable[..., Any]) -> Timing:
    def stamp(ids: torch.Tensor, _: Any) -> torch.Tensor:
        if not stamps:
            ids.cpu()  # waits for the device
            stamps.append(time.perf_counter())
        return ids.new_zeros(len(ids), dtype=torch.bool)

    stamps: list[float] = []
    memory, start = PeakMemory(), time.perf_counter()
    generate(stopping_criteria=[stamp])
    return Timing(time.perf_counter() - start, stamps[0] - start, memory.peak())


class Race:
    """Rounds in which each contender runs once."""

    def __init__(self, contenders: Contenders, rounds: int) -> None:
        self.rounds = [{name: timed(run) for name, run in contenders.items()} for _ in range(rounds)]

    def median(self, name: str) -> Timing:
        return Timing(*map(statistics.median, zip(*(times[name] for times in self.rounds))))

    def ratio(self, name: str) -> str:
        return f"{statistics.median(times[name].seconds / times['ours'].seconds for times in self.rounds):.2f}x"


def contenders(cell: Cell, device: str) -> Contenders:
    """Warmed up: the weights are packed, and what compiles has compiled."""
    model, processor, arguments = cell.prepare(device)
    ours = partial(model.base.generate if cell.route == "plain" else model.generate, **arguments)
    if cell.route == "pipeline":
        pipeline = transformers.pipeline("text-generation", model=model, tokenizer=model.tokenizer, device=device)
        settings = {name: value for name, value in arguments.items() if not torch.is_tensor(value)}
        ours = partial(pipeline, model.tokenizer.decode(arguments["input_ids"][0]), **settings)
    runs = {
        "ours": partial(ours, logits_processor=[processor]),
        "no control": partial(model.base.generate, **arguments),
        "passes": PassPerStream(processor, arguments),
    }
    if (cell.method, cell.attributes) == ("fpt", 1):
        runs["guidance_scale"] = partial(guidance_scale, processor, arguments)
    if cell.route == "compiled":
        config = transformers.CompileConfig()
        runs["ours"] = partial(runs["ours"], cache_implementation="static", compile_config=config)
        runs["compiled"] = PassPerStream(processor, arguments, config)
    for run in runs.values():
        run(**{} if cell.route == "compiled" else {"min_new_tokens": 2, "max_new_tokens": 2})
    return runs


def report(cells: list[Cell], args: argparse.Namespace) -> None:
    machine = measure_machine(args.device, getattr(torch, cells[0].dtype))
    print(f"Memory: {machine[0] / 1e9:.0f} GB/s. Matrix products: {machine[1] / 1e9:.0f} GFLOP/s.\n")
    others = ["no control", *["compiled"] * (cells[0].route == "compiled")]
    print_header(
        *(*COLUMNS, "ms a token", "Floor", "Against the peer", *(f"Against {name}" for name in others)),
        *("First token, ms: ours / peer", "Peak MB: ours / peer"),
    )
    for cell in [cells[place] for place in args.only] if args.only else cells:
        race = Race(runs := contenders(cell, args.device), args.rounds)
        peer = min(runs.keys() - {"ours", *others}, key=race.median)
        ours, theirs = race.median("ours"), race.median(peer)
        print_row(
            *cell.describe(),
            f"{1000 * ours.seconds / cell.new:.1f}",
            f"{1000 * floor(*cell.prepare(args.device)[:2], cell.rows, machine):.1f}",
            *map(race.ratio, (peer, *others)),
            f"{1000 * ours.first_token:.0f} / {1000 * theirs.first_token:.0f}",
            f"{ours.peak_bytes / 2**20:.0f} / {theirs.peak_bytes / 2**20:.0f}",
        )


def report_bfloat16(args: argparse.Namespace) -> None:
    print_header(*COLUMNS, "ms a token in bfloat16", "Against our float32")
    for cell in (Cell(GPT2, "guidance", 1, 1), Cell(GPT2, "guidance", 2, 20), Cell(SMOL, "guidance", 1, 5)):
        runs = {"ours": replace(cell, dtype="bfloat16"), "float32": cell}
        race = Race({name: contenders(own, args.device)["ours"] for name, own in runs.items()}, args.rounds)
        print_row(*cell.describe(), f"{1000 * race.median('ours').seconds / cell.new:.1f}", race.ratio("float32"))
