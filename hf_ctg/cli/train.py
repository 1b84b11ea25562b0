"""`hf-ctg train`."""

import math
import shlex
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from hf_ctg.cli import options
from hf_ctg.cli.packs import Output, open_output, save_output
from hf_ctg.cli.terminal import err, note, table

if TYPE_CHECKING:
    from hf_ctg.training.trainer import PrefixTrainer

HELD_OUT = 200
DEFAULT_MINUTES = 5.0
ACCELERATOR_BATCH = 32


def train(
    data: Annotated[
        str, Argument(help="A CSV, TSV, JSON Lines or Parquet file, a folder with one, or a Hub data set.")
    ],
    attribute: Annotated[str, Option(help="The attribute's name, which is also that of the label column.")],
    output: Output,
    model: options.Model = None,
    label_column: Annotated[str | None, Option(help="The column of labels, if it has another name.")] = None,
    text_column: options.TextColumn = None,
    describe: Annotated[list[str] | None, Option(metavar="VALUE=WORDS", help="What a label means. Repeatable.")] = None,
    neutral: Annotated[str | None, Option(help="Texts whose traits no label should pick up, such as abuse.")] = None,
    preset: Annotated[
        str, Option(help="guidance, fpt, contrastive, tara, or a paper's, such as fpt-sentiment.")
    ] = "guidance",
    minutes: Annotated[float | None, Option(help=f"Time to train for, at most. Default: {DEFAULT_MINUTES:g}.")] = None,
    steps: Annotated[int | None, Option(min=1, help="Steps to train for, whatever time they take.")] = None,
    learning_rate: Annotated[
        float | None, Option(min=0, help="Default: the preset's. Lower it to retrain gently.")
    ] = None,
    data_note: Annotated[str | None, Option(help="The data's source and terms, for the model card.")] = None,
    seed: options.Seed = 0,
    retrain: Annotated[bool, Option("--retrain", help="Go on from the attribute's prefixes in the pack.")] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Train an attribute from labelled texts. After an interruption, the same command resumes."""
    descriptions, seed = options.pairs(describe, "--describe"), seed or 0
    with err.status("Reading the data"):
        from hf_ctg.data.examples import Examples
        from hf_ctg.data.loading import load_table
        from hf_ctg.names import find
        from hf_ctg.packs.manifest import saved_values
        from hf_ctg.process import this_process
        from hf_ctg.training.arguments import PrefixTrainingArguments
        from hf_ctg.training.presets import preset as find_preset
        from hf_ctg.training.setup import new_labels
        from hf_ctg.training.trainer import PrefixTrainer, last_checkpoint

        chosen, column = find_preset(preset), label_column or attribute
        examples = Examples.of(load_table(data, column), column, text_column)
        neutral_texts = load_table(neutral, "text", "completion") if neutral else None
    examples.check_counts()
    new_labels(attribute, examples.labels, [] if overwrite else saved_values(output, attribute), retrain)
    process = this_process()
    if process.is_main_process:
        table([column, "rows"], examples.counts.items())
        note(f"Texts are in {examples.text_column!r}. Skipped {examples.skipped} rows with no text or no label.")

    training, held_out = examples.split(HELD_OUT, seed)
    run = examples.digest(attribute, model, preset, descriptions, neutral, minutes, steps, learning_rate, seed, retrain)
    checkpoints = output / f".checkpoints-{run}"
    settings: dict[str, Any] = chosen.arguments | {
        "seed": seed,
        "save_steps": 0.1,
        "logging_strategy": "no",
        "disable_tqdm": False,
    }
    if minutes is None and not steps and not chosen.arguments:  # a paper's preset has its own length
        minutes = DEFAULT_MINUTES
    if process.device.type != "cpu":
        settings.setdefault("per_device_train_batch_size", ACCELERATOR_BATCH)
    settings |= {"minutes": minutes} | ({"max_steps": steps} if steps else {})
    settings |= {} if learning_rate is None else {"learning_rate": learning_rate}
    args = PrefixTrainingArguments(str(checkpoints), **settings)
    composite = open_output(output, model)
    if overwrite and find(attribute, composite.attributes):
        composite.pack.remove(attribute)
    trainer = PrefixTrainer(
        composite,
        args,
        training,
        attribute=attribute,
        peft_config=chosen.config,
        descriptions=descriptions,
        neutral_dataset=neutral_texts,
        retrain=retrain,
    )
    if checkpoint := last_checkpoint(checkpoints):
        note(f"Resuming from {Path(checkpoint).name}.")
    else:
        planned, seconds = trainer.plan()
        note(f"Training for {planned} steps, which should take about {math.ceil(seconds / 60)} min.")
    with redirect_stdout(sys.stderr):  # Trainer prints its closing figures
        trainer.train(checkpoint)

    record = composite.pack.records[trainer.attribute]
    record.data = data_note or record.data or f"{len(examples)} labelled texts; source and terms not stated."
    if len(held_out):
        accuracy = 100 * trainer.predict(held_out).metrics["test_accuracy"]
        record.results = {"held-out texts that the prefixes label rightly": f"{accuracy:.1f}% of {len(held_out)}"}
    if process.is_main_process:
        save_output(composite, output)
    process.wait_for_everyone()
    if process.is_main_process:
        shutil.rmtree(checkpoints)
        _show(trainer, output)


def _show(trainer: "PrefixTrainer", output: Path) -> None:
    model, attribute = trainer.model, trainer.attribute
    values = model.attributes[attribute]
    for figure in model.pack.records[attribute].results.values():
        print(f"Held-out accuracy: {figure} texts; chance is {100 / len(values):.0f}%.")
    prompt = "Tell me about your day." if model.tokenizer.chat_template else "Today"
    shown, length = values[:8], min(30, model.config.max_position_embeddings // 3)
    texts = model.write(
        [prompt] * len(shown), attributes=[{attribute: value} for value in shown], max_new_tokens=length
    )
    table(
        [attribute, f"sample after {prompt!r}"], [(value, " ".join(text.split())) for value, text in zip(shown, texts)]
    )
    note(
        "Saved. Try: "
        + shlex.join(["hf-ctg", "generate", prompt, "--pack", str(output), "--set", f"{attribute}={values[0]}"])
    )
