"""Text in, text out: tokenizing, chat templates and sampling defaults around `generate`."""

from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import Any, overload

import torch
from transformers import BatchEncoding, PreTrainedTokenizerBase, TextIteratorStreamer

NEW_TOKENS = 50
Messages = Sequence[Mapping[str, str]]


def is_chat(tokenizer: PreTrainedTokenizerBase, chat: bool | None) -> bool:
    return bool(tokenizer.chat_template) if chat is None else chat


def encode(tokenizer: PreTrainedTokenizerBase, prompts: Sequence[str | Messages], chat: bool | None) -> BatchEncoding:
    """A left-padded batch. A chat model gets each text as a user's message, unless `chat` is False."""
    rows = []
    for prompt in prompts:
        if is_chat(tokenizer, chat) or not isinstance(prompt, str):
            if not tokenizer.chat_template:
                raise ValueError("This model has no chat template. Give it a plain text to continue.")
            messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
            rows.append(tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"])
        else:
            rows.append(
                tokenizer.encode(prompt, verbose=False) or tokenizer.encode(tokenizer.bos_token or tokenizer.eos_token)
            )
    width = max(map(len, rows))
    pad = tokenizer.pad_token_id or tokenizer.eos_token_id or 0
    return BatchEncoding(
        {
            "input_ids": torch.tensor([[pad] * (width - len(row)) + row for row in rows]),
            "attention_mask": torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in rows]),
        }
    )


@overload
def write(model: Any, prompts: str, chat: bool | None = None, **kwargs: Any) -> str: ...
@overload
def write(model: Any, prompts: list[Any], chat: bool | None = None, **kwargs: Any) -> list[str]: ...
def write(model: Any, prompts: str | list[Any], chat: bool | None = None, **kwargs: Any) -> str | list[str]:
    """Continue a prompt, or each of a list of prompts or conversations, and return the new text.

    The keywords are those of `generate`, but this samples 50 tokens by default.
    """
    if isinstance(prompts, str):
        if kwargs.get("num_return_sequences", 1) > 1:
            raise ValueError("Several samples come back as a list. Pass the prompt in a list too.")
        return write(model, [prompts], chat, **kwargs)[0]
    if not prompts:
        return []
    tokenizer = model.pack.need_tokenizer()
    inputs = encode(tokenizer, prompts, chat).to(model.device)
    output, width = model.generate(**inputs, **with_defaults(kwargs)), inputs.input_ids.shape[1]
    # Decoded apart from the prompt, SentencePiece would lose the first word's space.
    whole, start = (tokenizer.batch_decode(ids, skip_special_tokens=True) for ids in (output, output[:, :width]))
    return [text.removeprefix(prompt) for text, prompt in zip(whole, start)]


def write_rows(
    model: Any, prompts: list[str], requests: Sequence[Mapping[str, str]], chat: bool | None = None, **kwargs: Any
) -> list[dict[str, Any]]:
    """`write`, as rows for a JSON Lines file. `text` starts with the prompt, unless it is a chat model's answer."""
    answers, texts = is_chat(model.pack.need_tokenizer(), chat), write(model, prompts, chat, **kwargs)
    jobs = [job for job in zip(prompts, requests) for _ in range(len(texts) // len(prompts))]
    return [
        {"prompt": prompt, "text": text if answers else prompt + text, "attributes": dict(request)}
        for (prompt, request), text in zip(jobs, texts)
    ]


def stream(model: Any, prompt: str | Messages, chat: bool | None = None, **kwargs: Any) -> Generator[str, None, None]:
    """Like `write` for one prompt, in pieces as they come. Closing the iterator stops the generation."""
    streamer = TextIteratorStreamer(model.pack.need_tokenizer(), skip_prompt=True, skip_special_tokens=True)
    closed = Event()
    criteria = [*kwargs.pop("stopping_criteria", ()), lambda ids, _: torch.tensor([closed.is_set()], device=ids.device)]
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(lambda: write(model, [prompt], chat, streamer=streamer, stopping_criteria=criteria, **kwargs))
        job.add_done_callback(lambda _: streamer.end())  # after an error, too
        try:
            yield from filter(None, streamer)
        finally:
            closed.set()
        job.result()


def with_defaults(kwargs: dict[str, Any]) -> dict[str, Any]:
    if "generation_config" in kwargs:
        return kwargs
    return {"do_sample": True} | ({} if "max_length" in kwargs else {"max_new_tokens": NEW_TOKENS}) | kwargs
