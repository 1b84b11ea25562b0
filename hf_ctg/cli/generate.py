"""`hf-ctg generate`."""

import json
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hf_ctg.cli import options
from hf_ctg.cli.terminal import track
from hf_ctg.data.files import read_rows
from hf_ctg.names import printable

BATCH_ROWS = 24


def generate(
    prompt: Annotated[str | None, Argument(help="The text to continue, or the message for a chat model.")] = None,
    wanted: options.Set = None,
    avoid: options.Avoid = None,
    strength: options.Strength = None,
    method: options.Method = "guidance",
    pack: options.Pack = options.STARTER,
    revision: options.Revision = None,
    model: options.Model = None,
    max_new_tokens: options.NewTokens = 50,
    samples: Annotated[int, Option(min=1, help="Texts per prompt.")] = 1,
    temperature: Annotated[float | None, Option(min=0, help="0 always takes the best token.")] = None,
    seed: options.Seed = None,
    chat: options.Chat = None,
    prompts: Annotated[
        Path | None, Option(help="A .txt file of one prompt per line, or a table with a prompt column.")
    ] = None,
    output: Annotated[Path | None, Option(help="A JSON Lines file to write.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write text with the chosen attributes."""
    if (prompt is None) == (prompts is None):
        raise ValueError('Give either a prompt, as in hf-ctg generate "The lake", or a file with --prompts.')
    if output and output.exists() and (not overwrite or (prompts and output.samefile(prompts))):
        raise ValueError(f"{output} exists. Choose another file, or pass --overwrite unless it holds the prompts.")
    count = sum(1 for _ in read_prompts(prompts)) if prompts else 1
    if not count:
        raise ValueError(f"{prompts} has no prompts.")

    composite = options.load_model(pack, model, revision)
    from hf_ctg.methods.run import room_after
    from hf_ctg.writing import encode, is_chat, write_rows

    processors = [options.control(composite, method, wanted, avoid, strength)] if wanted or avoid else []
    settings: dict[str, Any] = {"logits_processor": processors, "max_new_tokens": max_new_tokens, "chat": chat}
    if temperature is not None:
        settings |= {"temperature": temperature} if temperature else {"do_sample": False}
    for line, text in read_prompts(prompts) if prompts else [(None, prompt or "")]:
        try:
            room_after(
                composite.pack, processors, encode(composite.tokenizer, [text], chat).input_ids.shape[1], max_new_tokens
            )
        except ValueError as error:
            raise ValueError(f"{prompts}, line {line}: {error}" if prompts else error) from error
    options.set_seed(seed)

    if prompt is not None and output is None and samples == 1:
        print("" if is_chat(composite.tokenizer, chat) else printable(prompt), end="", flush=True)
        for piece in composite.stream(prompt, **settings):
            print(printable(piece), end="", flush=True)
        print()
        return

    def rows() -> Iterator[dict[str, Any]]:
        texts = (text for _, text in read_prompts(prompts)) if prompts else [prompt or ""]
        jobs = (text for text in texts for _ in range(samples))
        while batch := list(islice(jobs, BATCH_ROWS)):
            yield from write_rows(
                composite, batch, [processors[0].attributes if processors else {}] * len(batch), **settings
            )

    if prompt is not None and output is None:
        for row in rows():
            print(printable(row["text"]), end="\n\n", flush=True)
        return

    with output.open("w", encoding="utf-8") if output else nullcontext(sys.stdout) as file:
        for row in track(rows(), "Writing", count * samples):
            print(json.dumps(row), file=file, flush=True)


def read_prompts(path: Path) -> Iterator[tuple[int, str]]:
    for line, row in read_rows(path, ["prompt", "text"]):
        if isinstance(prompt := row.get("prompt", row.get("text")), str):
            yield line, prompt
        elif row:
            raise ValueError(f"{path}, line {line}: there is no prompt. Add a text under 'prompt', or remove the line.")
