"""`PrefixTrainer` beside stock peft with `Trainer` on Yelp reviews.

Both train 10-token prefixes for GPT-2 on the plain likelihood of the same texts, 8 a step, cut at 128 tokens.
"""

import argparse
import tempfile
import time
from typing import Any

import common
import torch
import transformers
from common import GPT2, print_header, print_row
from peft import PrefixTuningConfig, get_peft_model

from hf_ctg import PrefixTrainer, PrefixTrainingArguments
from hf_ctg.data.loading import load_table
from hf_ctg.packs.config import PrefixConfig
from hf_ctg.packs.storage import load_base, load_tokenizer

MAX_LENGTH = 128
TIMED_STEPS = 8
QUIET = {"disable_tqdm": True, "save_strategy": "no", "logging_strategy": "no", "learning_rate": 1e-2}


def stock(data: Any, held_out: Any, **settings: Any) -> transformers.Trainer:
    tokenizer = load_tokenizer(GPT2)
    tokenizer.padding_side = "right"
    sets = [
        own.map(lambda row: tokenizer(row["text"], truncation=True, max_length=MAX_LENGTH)) for own in (data, held_out)
    ]
    model = get_peft_model(load_base(GPT2), PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=10))
    args = transformers.TrainingArguments(tempfile.mkdtemp(), use_cpu=True, **QUIET, **settings)
    return transformers.Trainer(model, args, transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False), *sets)


def ours(data: Any, held_out: Any, **settings: Any) -> PrefixTrainer:
    args = PrefixTrainingArguments(
        tempfile.mkdtemp(), use_cpu=True, max_length=MAX_LENGTH, excerpts=False, **QUIET, **settings
    )
    return PrefixTrainer(GPT2, args, data, held_out, attribute="sentiment", peft_config=PrefixConfig())


def rates(trainer: transformers.Trainer) -> tuple[float, float]:
    """Real tokens a second, and steps a second, after the first step."""
    marks, step = [], trainer.training_step

    def counted(model: Any, batch: dict[str, torch.Tensor], *args: Any) -> torch.Tensor:
        tokens, loss = int(batch["attention_mask"].sum()), step(model, batch, *args)
        marks.append((time.perf_counter(), tokens))
        return loss

    trainer.training_step = counted
    trainer.train()
    seconds = marks[-1][0] - marks[0][0]
    return sum(tokens for _, tokens in marks[1:]) / seconds, (len(marks) - 1) / seconds


def reviews(args: argparse.Namespace) -> tuple[Any, Any]:
    table = load_table(common.source(args, "yelp"), "sentiment")
    return table.select(range(96, 4096)), table.select(range(96))


def all_rates(args: argparse.Namespace) -> dict[str, tuple[float, float]]:
    return common.kept(
        args.output / "training-rates.json",
        lambda: {
            f"{make.__name__} {'bf16' if bf16 else 'fp32'}": rates(
                make(*reviews(args), max_steps=TIMED_STEPS, bf16=bf16)
            )
            for bf16 in (False, True)
            for make in (stock, ours)
        },
    )


def report_rates(args: argparse.Namespace) -> None:
    measured = all_rates(args)
    print_header("Trainer", "Real tokens a second")
    for name, (tokens, _) in measured.items():
        print_row(name, f"{tokens:.0f}")


def report_losses(args: argparse.Namespace) -> None:
    """The minutes become steps by the measured rates, so this needs no quiet machine and may use bf16."""
    for make, name, minutes in ((ours, "ours bf16", 0.5), (stock, "stock fp32", 10)):
        trainer = make(*reviews(args), max_steps=int(60 * minutes * all_rates(args)[name][1]), bf16=True)
        trainer.train()
        print(f"{name}: validation loss {trainer.evaluate()['eval_loss']:.3f} after {minutes} minutes' steps")
