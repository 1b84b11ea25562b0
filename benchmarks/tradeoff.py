"""Plots accuracy against perplexity on sentiment: our methods, an instruction in the prompt, and a steering vector.

python benchmarks/tradeoff.py --data DATA
"""

import argparse
from pathlib import Path
from typing import Any

import common
import torch
from common import SENTIMENT_PROMPTS, print_header, print_row

from hf_ctg import CompositeModel
from hf_ctg.data.loading import load_table
from hf_ctg.evaluation.intervals import show
from hf_ctg.evaluation.plot import plot
from hf_ctg.evaluation.report import score
from hf_ctg.methods.catalog import make_processor

PROMPTS = SENTIMENT_PROMPTS * 4
VALUES = ("negative", "positive")
LAYER = 6
CURVES = {
    "guidance": (0, 0.2, 0.5, 1, 2),
    "fpt": (1.5, 3),
    "tara": (0.5, 1),
    "instruction": (1,),
    "steering vector": (2, 5),
}


@torch.no_grad()
def mean_difference(model: CompositeModel, args: argparse.Namespace) -> torch.Tensor:
    """Positive less negative reviews, in the residual stream after LAYER blocks; the first token is an outlier."""
    states: dict[str, list[torch.Tensor]] = {value: [] for value in VALUES}
    for row in load_table(common.source(args, "imdb"), "sentiment").select(range(200)):
        ids = model.tokenizer(row["text"], truncation=True, max_length=64, return_tensors="pt").input_ids
        states[row["sentiment"]].append(
            model.base.base_model(ids, output_hidden_states=True).hidden_states[LAYER][0, 1:]
        )
    return torch.cat(states["positive"]).mean(0) - torch.cat(states["negative"]).mean(0)


def write(model: CompositeModel, method: str, level: float, value: str, direction: torch.Tensor) -> list[str]:
    is_ours = method not in ("instruction", "steering vector")
    processor = make_processor(method if is_ours else "guidance", model, {"sentiment": value}, level if is_ours else 0)
    instruction = f"The following text is very {value}.\n" if method == "instruction" else ""
    shift = (method == "steering vector") * level * (1 if value == "positive" else -1) * direction
    with model.base.transformer.h[LAYER - 1].register_forward_hook(lambda _, __, output: output + shift):
        return model.write(
            [instruction + prompt for prompt in PROMPTS], logits_processor=[processor], max_new_tokens=47
        )


if __name__ == "__main__":
    arguments = common.parser(__doc__).parse_args()
    starter = CompositeModel.from_pretrained("gpt2-starter")
    vector = torch.tensor(
        common.kept(arguments.output / "tradeoff/vector.json", lambda: mean_difference(starter, arguments).tolist())
    )

    def measure(method: str, level: float) -> dict[str, Any]:
        torch.manual_seed(0)
        with common.precision(arguments):
            rows = [
                {"prompt": prompt, "text": prompt + text, "attributes": {"sentiment": value}}
                for value in VALUES
                for prompt, text in zip(PROMPTS, write(starter, method, level, value, vector))
            ]
        return score(rows, common.judges(arguments, ["sentiment"]))

    curves: dict[str, dict[str, Any]] = {method: {} for method in CURVES}
    print_header("Method", "Strength", "Accuracy %", "Perplexity", "Dist-2", "Repeats %")
    for point in ((method, level) for method, levels in CURVES.items() for level in levels):
        result = common.kept(
            arguments.output / "tradeoff/{}-{}.json".format(*point), lambda point=point: measure(*point)
        )
        curves[point[0]][f"{point[1]:g}"] = result
        print_row(*point, show(result["mean"]), *common.fluency(result))
    plot(curves, Path(__file__).parents[1] / "docs/tradeoff.png")
