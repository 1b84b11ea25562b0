"""A Gradio page for trying attributes. What a visitor adds stays in that visitor's session."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from html import escape
from itertools import zip_longest
from secrets import randbelow
from typing import Any

import gradio as gr

from hf_ctg.explanation import explain
from hf_ctg.methods.catalog import METHODS, make_processor
from hf_ctg.model import CompositeModel
from hf_ctg.packs.identity import public_name

MAX_CHARACTERS = 1000
MAX_NEW_TOKENS = 200
MAX_STREAMS = 24
MAX_QUEUE = 16
MAX_ADDED = 8
DIALS = {
    "guidance": (1, 3),
    "fpt": (1.5, 10),
    "tara": (1, 3),
    "dexperts": (3.2, 15),
}  # the usual strength, and the most

Added = dict[str, dict[str, str]]  # attribute -> value -> description


def build(model: CompositeModel, pack: str) -> gr.Blocks:
    """The page for a model that was loaded from `pack`."""

    def visitor_model(added: Added) -> CompositeModel:
        own = CompositeModel(model.base, model.tokenizer)
        own.merge(model)
        for attribute, descriptions in added.items():
            own.add_attribute(attribute, descriptions)
        return own

    def write(
        prompt: str, chosen: list[str], method: str, strength: float, tokens: int, added: Added
    ) -> Iterator[tuple[str, ...]]:
        with _as_message():
            if len(prompt) > MAX_CHARACTERS or not 1 <= tokens <= MAX_NEW_TOKENS:
                raise ValueError(f"Keep to {MAX_CHARACTERS} characters of prompt and {MAX_NEW_TOKENS} new tokens.")
            own = visitor_model(added)
            request = _request([_choices(own)[name] for name in chosen])
            processor = make_processor(method, own, request, strength)
            if len(processor.streams) > MAX_STREAMS:
                raise ValueError("These attributes have too many values between them. Choose fewer.")
            settings: dict[str, Any] = {"max_new_tokens": int(tokens), "seed": randbelow(10**6)}
            code, steered, plain = snippet(pack, added, prompt, request, method, strength, **settings), "", ""
            first, second = (own.stream(prompt, logits_processor=p, **settings) for p in ([processor], []))
            with closing(first), closing(second):
                for left, right in zip_longest(first, second, fillvalue=""):
                    steered, plain = steered + left, plain + right
                    yield prompt + steered, prompt + plain, "", code
            yield prompt + steered, prompt + plain, explain(own, prompt, processor, **settings)._repr_html_(), code

    def add(name: str, lines: str, added: Added) -> tuple[Added, Any]:
        with _as_message():
            if len(name + lines) > MAX_CHARACTERS or len(added) >= MAX_ADDED:
                raise ValueError(f"Keep to {MAX_CHARACTERS} characters, and to {MAX_ADDED} added attributes.")
            pairs = (line.partition(":") for line in lines.splitlines() if line.strip())
            added = added | {name: {value.strip(): words.strip() for value, _, words in pairs}}
            return added, gr.Dropdown(choices=list(_choices(visitor_model(added))))

    def set_dial(method: str) -> Any:
        return gr.Slider(0, DIALS[method][1], DIALS[method][0], step=0.1)

    with gr.Blocks(title="hf_ctg playground", analytics_enabled=False) as page:
        added, choices = gr.State({}), list(_choices(model))
        gr.Markdown("# hf_ctg playground\nChoose attributes, and compare what the model writes with and without them.")
        with gr.Row():
            prompt = gr.Textbox("The lake", label="Prompt", max_length=MAX_CHARACTERS)
            chosen = gr.Dropdown(choices, value=choices[1:2], multiselect=True, label="Attributes")
        with gr.Row():
            method = gr.Radio(list(DIALS), value="guidance", label="Method")
            strength = gr.Slider(0, DIALS["guidance"][1], 1, step=0.1, label="Strength")
            tokens = gr.Slider(1, MAX_NEW_TOKENS, 50, step=1, label="New tokens")
        start = gr.Button("Generate", variant="primary")
        with gr.Row():
            texts = [gr.Textbox(label=label, lines=5, interactive=False) for label in ("Controlled", "Uncontrolled")]
        explanation = gr.HTML(elem_id="explanation")
        with gr.Accordion("Add an attribute from words", open=False):
            name = gr.Textbox(label="Name", placeholder="season")
            lines = gr.Textbox(
                label="One value per line",
                lines=2,
                placeholder="winter: This text is about winter\nsummer: This text is about summer",
            )
            gr.Button("Add").click(add, [name, lines, added], [added, chosen])
        code = gr.Code(language="python", label="The same in Python", interactive=False)
        method.change(set_dial, method, strength)
        gr.on(
            [start.click, prompt.submit],
            write,
            [prompt, chosen, method, strength, tokens, added],
            [*texts, explanation, code],
        )
    return page.queue(max_size=MAX_QUEUE, default_concurrency_limit=2)


def launch(model: CompositeModel, pack: str, host: str = "127.0.0.1", port: int = 7860, **kwargs: Any) -> Any:
    # The default theme would fetch its fonts from Google.
    theme = gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"])
    return build(model, pack).launch(
        server_name=host, server_port=port, share=False, theme=theme, max_file_size=1, **kwargs
    )


def snippet(
    pack: str, added: Added, prompt: str, request: dict[str, str], method: str, strength: float, **settings: int
) -> str:
    """Python that writes the same controlled text."""
    keywords = ", ".join(f"{name}={value}" for name, value in settings.items())
    kind = METHODS[method]
    return "\n".join(
        [
            f"from hf_ctg import CompositeModel, {kind.__name__}\n",
            f"model = CompositeModel.from_pretrained({public_name(pack)!r})",
            *(f"model.add_attribute({name!r}, {descriptions!r})" for name, descriptions in added.items()),
            f"control = {kind.__name__}(model, {request!r}, {kind.dial}={strength})",
            f"print(model.write({prompt!r}, logits_processor=[control], {keywords}))",
        ]
    )


def _choices(model: CompositeModel) -> dict[str, tuple[str, str]]:
    return {f"{name}={value}": (name, value) for name, values in model.attributes.items() for value in values}


def _request(chosen: list[tuple[str, str]]) -> dict[str, str]:
    if len(dict(chosen)) < len(chosen):
        raise ValueError("Choose one value for each attribute.")
    return dict(chosen)


@contextmanager
def _as_message() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise gr.Error(escape(str(error)), print_exception=False) from error  # Gradio shows it as HTML
