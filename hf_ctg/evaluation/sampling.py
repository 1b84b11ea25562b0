"""Generates the texts to be scored: resumable, and split across processes under `accelerate launch`."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import sha256
from itertools import product
from pathlib import Path
from typing import Any

import torch

from hf_ctg.data.files import Row
from hf_ctg.methods.processor import MethodProcessor, PerPromptProcessor
from hf_ctg.model import CompositeModel
from hf_ctg.packs.pack import Request
from hf_ctg.process import this_process
from hf_ctg.writing import write_rows

BATCH_LANES = 160  # rows times streams in a batch


def combinations(values: Mapping[str, Sequence[str]]) -> list[Request]:
    return [dict(zip(values, chosen)) for chosen in product(*values.values())]


def sample(
    model: CompositeModel,
    processors: Sequence[MethodProcessor],
    prompts: Sequence[str],
    samples: int,
    path: Path,
    seed: int = 0,
    track: Callable[[Sequence[int]], Iterable[int]] = iter,
    **settings: Any,
) -> list[Row]:
    """Write `samples` texts per prompt and processor to `path`, and return them.

    Each batch has its own seed and file, so neither an interruption nor the number of processes changes a text. The
    files are filed under all that the texts depend on, so none is taken up by a run with other settings.
    """
    jobs = [(prompt, processor) for prompt in prompts for processor in processors for _ in range(samples)]
    size = max(BATCH_LANES // (max(len(processor.streams) for processor in processors) + 1), 1)
    parts = path.parent / "parts" / _digest(model, processors, prompts, samples, seed, settings)
    parts.mkdir(parents=True, exist_ok=True)
    state, starts = this_process(), range(0, len(jobs), size)
    for start in track(starts[state.process_index :: state.num_processes]):
        if not (part := parts / f"{start}.jsonl").exists():
            torch.manual_seed(seed * len(jobs) + start)
            lines = _generate(model, jobs[start : start + size], settings)
            part.with_suffix(".tmp").write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")
            part.with_suffix(".tmp").replace(part)
    state.wait_for_everyone()
    text = "".join((parts / f"{start}.jsonl").read_text(encoding="utf-8") for start in starts)
    if state.is_main_process:
        path.write_text(text, encoding="utf-8")
    return [json.loads(line) for line in text.splitlines()]


def _generate(
    model: CompositeModel, jobs: Sequence[tuple[str, MethodProcessor]], settings: dict[str, Any]
) -> list[Row]:
    prompts, processors = [prompt for prompt, _ in jobs], [processor for _, processor in jobs]
    requests = [processor.attributes for processor in processors]
    return write_rows(model, prompts, requests, logits_processor=[PerPromptProcessor(processors)], **settings)


def _digest(model: CompositeModel, processors: Sequence[MethodProcessor], *settings: Any) -> str:
    digest = sha256(repr((model.base.name_or_path, model.dtype, settings)).encode())
    for processor in processors:
        own = {name: value for name, value in vars(processor).items() if name not in ("pack", "streams")}
        digest.update(repr((type(processor), own)).encode())
        for stream in filter(None, processor.streams):
            digest.update(stream().detach().float().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
