"""How peak memory grows with rows, length and the number of prompts."""

import argparse
import math
import tempfile
from pathlib import Path

from common import GPT2, print_header, print_row
from machine import PeakMemory, run_process
from subjects import COLUMNS, Cell
from time_commands import HF_CTG

from hf_ctg.packs.identity import cache_shape

CELLS = [
    Cell(GPT2, "guidance", 1, 4, new=40),
    Cell(GPT2, "guidance", 1, 40, new=40),
    Cell(GPT2, "guidance", 1, 4, new=400),
    Cell(GPT2, "guidance", 1, 4, prompt=50, new=4),
    Cell(GPT2, "guidance", 1, 4, prompt=500, new=4),
]


def report(args: argparse.Namespace) -> None:
    print_header(*COLUMNS, "Peak MB", "Keys and values, MB")
    for cell in CELLS:
        model, processor, arguments = cell.prepare(args.device)
        model.generate(**arguments | {"min_new_tokens": 1, "max_new_tokens": 1}, logits_processor=[processor])
        memory = PeakMemory()
        model.generate(**arguments, logits_processor=[processor])
        tokens = sum(cell.prompt + cell.new + (len(stream.weight) if stream else 0) for stream in processor.streams)
        needed = cell.rows * tokens * 2 * math.prod(cache_shape(model.base)) * model.dtype.itemsize
        print_row(*cell.describe(), f"{memory.peak() / 2**20:.0f}", f"{needed / 2**20:.0f}")

    print()
    print_header("Prompts in the file", "Peak MB of the process")
    for count in (1000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            prompts = Path(folder, "prompts.txt")
            prompts.write_text("".join(f"{number}\n" for number in range(count)))
            options = ("--set", "sentiment=positive", "--max-new-tokens", "2", "--output", f"{folder}/texts.jsonl")
            peak = run_process(*HF_CTG, "generate", "--prompts", str(prompts), *options)
        print_row(count, f"{peak / 2**20:.0f}")
