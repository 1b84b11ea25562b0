"""What the control does at each token of a text."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

import torch
from rich.table import Table
from rich.text import Text

from hf_ctg.methods.call import Call
from hf_ctg.methods.guidance import GuidanceProcessor
from hf_ctg.methods.processor import MethodProcessor
from hf_ctg.methods.run import Run
from hf_ctg.methods.tara import TARAProcessor, dynamic_weights, is_promotive, representations
from hf_ctg.model import CompositeModel
from hf_ctg.names import printable
from hf_ctg.packs.pack import Request
from hf_ctg.writing import encode, with_defaults

TOWARDS, AWAY = (46, 160, 220), (240, 130, 30)  # blue and orange, which colour-blind readers can tell apart
LEGEND = "Blue tokens pull towards the value, orange ones away from it."
COLUMNS = ("token", "pull", "TARA relation", "TARA weights", "raised most", "lowered most")
STYLE = """.hf-ctg {font: 15px/1.7 system-ui, sans-serif; max-width: 60rem}
.hf-ctg p {white-space: pre-wrap; margin: .2em 0 .9em} .hf-ctg span {border-radius: 3px}
.hf-ctg table {border-collapse: collapse; font-size: 13px} .hf-ctg details {overflow-x: auto}
.hf-ctg th, .hf-ctg td {padding: 1px 10px !important; text-align: left; white-space: pre}
.hf-ctg table, .hf-ctg table * {border: 0 !important} .hf-ctg tr:nth-child(even) {background: #8881}"""


@dataclass
class Token:
    text: str
    pulls: dict[str, float]  # per attribute: the log of how much likelier the token is under the value than its rivals
    promotive: bool  # TARA eq. 5-6: whether the attributes agree on this token
    weights: dict[str, float]  # TARA eq. 12-13
    raised: list[tuple[str, float]]  # the candidates whose probability the control changed most, and by how much
    lowered: list[tuple[str, float]]

    def cells(self) -> tuple[str, ...]:
        several = len(self.pulls) > 1
        return (
            repr(self.text),
            " ".join(f"{pull:+.2f}" for pull in self.pulls.values()),
            ("promotive" if self.promotive else "inhibitory") if several else "-",
            " ".join(f"{weight:.2f}" for weight in self.weights.values()) if several else "-",
            *(", ".join(f"{text!r} {change:+.0%}" for text, change in own) for own in (self.raised, self.lowered)),
        )


@dataclass
class Explanation:
    """Shows in colour under `rich.print` and in a notebook, and saves as HTML."""

    prompt: str
    attributes: Request
    tokens: list[Token]

    def __rich_console__(self, *_: Any) -> Iterator[Any]:
        yield Text(LEGEND, "dim")
        for attribute, value in self.attributes.items():
            yield Text(printable(f"\n{attribute}={value}"), "bold")
            line = Text(printable(self.prompt))
            for token, colour, share in self._shades(attribute):
                shade = ",".join(str(round(255 + share * (channel - 255))) for channel in colour)
                line.append(printable(token.text), f"black on rgb({shade})")
            yield line
        table = Table(*COLUMNS, box=None, padding=(0, 1, 0, 0))
        for token in self.tokens:
            table.add_row(*map(Text, token.cells()))
        yield from ("", table)

    def _repr_html_(self) -> str:
        parts = [f"<style>{STYLE}</style><div class='hf-ctg'><p>{LEGEND}</p>"]
        for attribute, value in self.attributes.items():
            spans = (
                f"<span style='background:rgba{(*colour, round(share, 2))}' title='{token.pulls[attribute]:+.2f}'>"
                f"{escape(token.text)}</span>"
                for token, colour, share in self._shades(attribute)
            )
            parts.append(f"<b>{escape(attribute)}={escape(value)}</b><p>{escape(self.prompt)}{''.join(spans)}</p>")
        rows = [_row("th", COLUMNS), *(_row("td", token.cells()) for token in self.tokens)]
        return "".join([*parts, "<details><summary>Token by token</summary><table>", *rows, "</table></details></div>"])

    def save(self, path: str | Path) -> None:
        page = f"<!doctype html><meta charset='utf-8'><title>Explanation</title>{self._repr_html_()}"
        Path(path).write_text(page, encoding="utf-8")

    def _shades(self, attribute: str) -> Iterator[tuple[Token, tuple[int, int, int], float]]:
        largest = max([1.0, *(abs(token.pulls[attribute]) for token in self.tokens)])
        for token in self.tokens:
            pull = token.pulls[attribute]
            yield token, TOWARDS if pull > 0 else AWAY, abs(pull) / largest


@torch.no_grad()
def explain(
    model: CompositeModel,
    prompt: str,
    control: Request | MethodProcessor,
    continuation: str | None = None,
    chat: bool | None = None,
    **generate_kwargs: Any,
) -> Explanation:
    """Explain a continuation of the prompt, or write one first. `control` is attributes or a processor."""
    if isinstance(control, MethodProcessor):
        processor = control
    else:
        processor = GuidanceProcessor(
            model, control, generate_kwargs.pop("strength", 1), generate_kwargs.pop("avoid", None)
        )
    request = getattr(processor, "avoid", {}) | processor.attributes
    tokenizer = model.pack.need_tokenizer()
    start = encode(tokenizer, [prompt], chat).to(model.device)
    if continuation is None:
        output = model.generate(**start, logits_processor=[processor], **with_defaults(generate_kwargs))
        written = output[0, start.input_ids.shape[1] :].tolist()
    else:
        written = tokenizer.encode(continuation, add_special_tokens=False)

    # Three rows follow the same text: one for the control itself, one for the pulls, and one for TARA's view.
    contests = GuidanceProcessor(model, request)
    tara = processor if isinstance(processor, TARAProcessor) else TARAProcessor(model, request)
    ids = start.input_ids.repeat(3, 1)
    call = Call(ids, torch.ones_like(ids), max_length=ids.shape[1] + len(written))
    run, tokens = Run(model.pack, [processor, contests, copy(tara)], call, fused=True), []
    for token, text in zip(written, _pieces(tokenizer, ids[0].tolist(), written)):
        base = run.base_logits(ids)
        own, contest, relation = run.steps(ids, base)
        change = processor.mix(own)[0].softmax(-1) - base[1].softmax(-1)
        rivalries = contest.logits[:-1, 0, token].split(contests.sizes)
        vocabularies = representations(relation.logits, tara.normalize) > tara.mu
        tokens.append(
            Token(
                text,
                {name: float(row[0] - row[1:].exp().mean().log()) for name, row in zip(request, rivalries)},
                bool(is_promotive(vocabularies[:, 0, token])),
                dict(zip(request, dynamic_weights(vocabularies)[:, 0].tolist())),
                *(_most(tokenizer, change, sign) for sign in (1, -1)),
            )
        )
        ids = torch.nn.functional.pad(ids, (0, 1), value=token)
    return Explanation(prompt, request, tokens)


def _pieces(tokenizer: Any, prompt: list[int], written: list[int]) -> Iterator[str]:
    """Each token's text. A character of several tokens goes to the last of them."""
    shown = len(tokenizer.decode(context := prompt[-4:]))
    for end in range(1, len(written) + 1):
        text = tokenizer.decode(context + written[:end]).rstrip("\ufffd")
        yield text[shown:]
        shown = max(shown, len(text))


def _most(tokenizer: Any, change: torch.Tensor, sign: int) -> list[tuple[str, float]]:
    sizes, tokens = (part.tolist() for part in (sign * change).topk(2))
    return [(tokenizer.decode(token), sign * size) for size, token in zip(sizes, tokens) if size >= 0.005]


def _row(tag: str, cells: tuple[str, ...]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
