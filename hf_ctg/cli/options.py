"""Options that mean the same in every command, and what turns them into objects."""

import warnings
from typing import TYPE_CHECKING, Annotated

from typer import Option

from hf_ctg.cli.terminal import err
from hf_ctg.names import find

if TYPE_CHECKING:
    from hf_ctg.methods.processor import MethodProcessor
    from hf_ctg.model import CompositeModel

STARTER = "gpt2-starter"
GPT2 = "openai-community/gpt2"
PAIR = "ATTRIBUTE=VALUE"

Pack = Annotated[str, Option(help="A pack's folder, Hub id or bundled name.")]
Revision = Annotated[str | None, Option(help="The pack's branch, tag or commit on the Hub.")]
Model = Annotated[
    str | None, Option(help="The base model's Hub id or folder. Default: the pack's, or GPT-2 for a new one.")
]
Set = Annotated[list[str] | None, Option("--set", metavar=PAIR, help="An attribute to write with. Repeatable.")]
Avoid = Annotated[list[str] | None, Option(metavar=PAIR, help="A value to keep away from. Repeatable.")]
Method = Annotated[str, Option(help="guidance, fpt, tara, vanilla, dexperts, gedi or air.")]
Strength = Annotated[
    list[str] | None,
    Option(metavar="[ATTRIBUTE=]NUMBER", help="For guidance, 1 is usual and 0 is no control. For fpt, alpha."),
]
NewTokens = Annotated[int, Option(min=1, help="Tokens to write, at most.")]
Seed = Annotated[int | None, Option(min=0, max=2**32 - 1, help="Makes the result repeatable.")]
Chat = Annotated[bool | None, Option("--chat/--no-chat", help="Use the chat template. Default: if the model has one.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is already there.")]
TextColumn = Annotated[str | None, Option(help="The column of texts, if it cannot be guessed.")]
Judges = Annotated[
    list[str] | None,
    Option("--judge", metavar="ATTRIBUTE=SOURCE", help="A classifier, or held-out labelled texts to fit one on."),
]


def pairs(items: list[str] | None, option: str) -> dict[str, str]:
    parsed: dict[str, str] = {}
    for item in items or ():
        name, _, value = map(str.strip, item.partition("="))
        if not name or not value:
            raise ValueError(f"{option} takes a name, an equals sign and a value, not {item!r}.")
        if find(name, parsed):
            raise ValueError(f"{option} names {name} twice. Give it once.")
        parsed[name] = value
    return parsed


def strengths(items: list[str] | None) -> float | dict[str, float] | None:
    if not items:
        return None
    try:
        if len(items) == 1 and "=" not in items[0]:
            return float(items[0])
        return {name: float(value) for name, value in pairs(items, "--strength").items()}
    except ValueError as error:
        raise ValueError(
            f"--strength takes one number, or ATTRIBUTE=NUMBER for each attribute, not {items}."
        ) from error


def quiet() -> None:
    """Silence the libraries' advice to programmers. Downloads keep their progress bars."""
    import huggingface_hub
    import transformers

    transformers.logging.set_verbosity_error()
    huggingface_hub.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with warnings.catch_warnings(action="ignore"):
        huggingface_hub.utils.enable_progress_bars()


def load_model(pack: str | None, model: str | None = None, revision: str | None = None) -> "CompositeModel":
    """A pack, or with None an empty one, on this process's device."""
    with err.status("Loading the model"):
        quiet()
        from hf_ctg.model import CompositeModel
        from hf_ctg.process import this_process

        loaded = (
            CompositeModel.from_pretrained(pack, model, revision=revision) if pack else CompositeModel(model or GPT2)
        )
        loaded.pack.need_tokenizer()
        return loaded.to(this_process().device)


def set_seed(seed: int | None) -> None:
    import torch

    torch.manual_seed(torch.seed() if seed is None else seed)


def control(
    model: "CompositeModel", method: str, wanted: list[str] | None, avoid: list[str] | None, strength: list[str] | None
) -> "MethodProcessor":
    from hf_ctg.methods.catalog import make_processor

    options = {"avoid": pairs(avoid, "--avoid")} if avoid else {}
    return make_processor(method, model, pairs(wanted, "--set"), strengths(strength), **options)
