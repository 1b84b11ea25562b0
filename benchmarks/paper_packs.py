"""Trains the prefixes that the papers' tables need."""

import argparse
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from common import DESCRIPTIONS, GPT2, DessertJudge, kept, source
from datasets import Dataset

from hf_ctg import CompositeModel, PrefixTrainer, PrefixTrainingArguments
from hf_ctg.data.loading import load_table
from hf_ctg.packs.storage import load_base
from hf_ctg.process import this_process
from hf_ctg.training.presets import preset
from hf_ctg.training.trainer import last_checkpoint


@dataclass
class Training:
    data: str
    attribute: str
    preset: str
    laptop_steps: int
    config: dict[str, Any] = field(default_factory=dict)


TRAININGS = {
    "sentiment": Training("imdb", "sentiment", "fpt-sentiment", 120),
    "topic": Training("agnews", "topic", "fpt-topic", 120),
    "toxicity": Training("jigsaw", "toxicity", "fpt-toxicity", 50),
    "contrastive-sentiment": Training("imdb", "sentiment", "contrastive-sentiment", 120),
    "contrastive-topic": Training("agnews", "topic", "contrastive-topic", 120),
    "yelp-sentiment": Training("yelp", "sentiment", "tara-sentiment", 120),
    "yelp-cuisine": Training("yelp", "cuisine", "tara-topic", 150),
    "yelp-dessert": Training("yelp", "dessert", "tara-topic", 80),
    "plain-sentiment": Training("yelp", "sentiment", "tara-sentiment", 120, {"lambda_reg": 0.0}),
    "plain-cuisine": Training("yelp", "cuisine", "tara-topic", 150, {"lambda_reg": 0.0}),
}
base_model = cache(load_base)


def with_dessert(data: Dataset) -> Dataset:
    """As many reviews that mention a dessert as that do not."""
    found = DessertJudge()(list(data["text"])).argmax(1)
    rows = np.concatenate([np.flatnonzero(found == value)[: found.sum()] for value in (0, 1)])
    return data.add_column("dessert", np.array(DessertJudge.labels)[found]).select(rows)


def train(args: argparse.Namespace, base: str, name: str) -> dict[str, Any]:
    """Train a pack unless it is there, and return its folder and training time."""
    job, folder = TRAININGS[name], args.output / args.scale / base.split("/")[-1] / "packs" / name

    def run() -> dict[str, Any]:
        chosen = preset(job.preset)
        laptop = {"max_steps": job.laptop_steps // (1 if base == GPT2 else 2), "save_steps": 20}
        data = load_table(source(args, job.data), "text")
        trainer = PrefixTrainer(
            CompositeModel(base_model(base)),
            PrefixTrainingArguments(
                folder, disable_tqdm=True, **(laptop if args.scale == "laptop" else chosen.arguments)
            ),
            with_dessert(data) if job.attribute == "dessert" else data,
            attribute=job.attribute,
            label_column=None if job.attribute in (*data.column_names, "dessert") else "label",
            peft_config=chosen.config.but(**job.config),
            descriptions=DESCRIPTIONS[job.attribute],
        )
        seconds = trainer.train(last_checkpoint(folder)).metrics["train_runtime"]
        trainer.save_model()
        return {"seconds": seconds, "steps": trainer.state.global_step}

    return {"folder": folder, **kept(folder / "time.json", run)}


def load(args: argparse.Namespace, base: str, names: tuple[str, ...]) -> CompositeModel:
    model = CompositeModel(base_model(base))
    for name in names:
        model.merge(train(args, base, name)["folder"])
    return model.to(this_process().device)
