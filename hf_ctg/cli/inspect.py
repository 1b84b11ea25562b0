"""`hf-ctg explain` and `playground`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hf_ctg.cli import options
from hf_ctg.cli.terminal import out


def explain(
    prompt: Annotated[str, Argument(help="The text to continue, or the message for a chat model.")],
    wanted: options.Set = None,
    continuation: Annotated[str | None, Option(help="Explain this continuation instead of writing one.")] = None,
    avoid: options.Avoid = None,
    strength: options.Strength = None,
    method: options.Method = "guidance",
    pack: options.Pack = options.STARTER,
    revision: options.Revision = None,
    model: options.Model = None,
    max_new_tokens: options.NewTokens = 50,
    seed: options.Seed = None,
    chat: options.Chat = None,
    output: Annotated[Path | None, Option(help="Also save it as one HTML file.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Show, token by token, what the control does."""
    if output and output.exists() and not overwrite:
        raise ValueError(f"{output} exists. Choose another file, or pass --overwrite.")
    composite = options.load_model(pack, model, revision)
    from hf_ctg.explanation import explain

    processor = options.control(composite, method, wanted, avoid, strength)
    options.set_seed(seed)
    explanation = explain(composite, prompt, processor, continuation, chat, max_new_tokens=max_new_tokens)
    out.print(explanation)
    if output:
        explanation.save(output)


def playground(
    pack: options.Pack = options.STARTER,
    revision: options.Revision = None,
    model: options.Model = None,
    host: Annotated[str, Option(help="0.0.0.0 lets other machines in, with no login.")] = "127.0.0.1",
    port: int = 7860,
) -> None:
    """Try attributes in a web page."""
    if find_spec("gradio") is None:
        raise ValueError('The playground needs Gradio. In the project\'s folder, run: pip install ".[playground]"')
    composite = options.load_model(pack, model, revision)
    from hf_ctg.playground import launch

    launch(composite, pack, host, port)
