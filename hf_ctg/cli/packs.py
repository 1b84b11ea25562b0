"""`hf-ctg describe`, `merge` and `push`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from hf_ctg.cli import options
from hf_ctg.cli.terminal import note
from hf_ctg.names import find

if TYPE_CHECKING:
    from hf_ctg.model import CompositeModel

Output = Annotated[Path, Option(help="The pack's folder. If it holds a pack, that one is added to.")]


def _holds_pack(folder: Path) -> bool:
    return (folder / "pack.json").exists()


def open_output(output: Path, model: str | None) -> "CompositeModel":
    """The pack in that folder, or a new one."""
    output.mkdir(parents=True, exist_ok=True)
    return options.load_model(str(output) if _holds_pack(output) else None, model)


def save_output(model: "CompositeModel", output: Path) -> None:
    """Save the pack, together with the attributes that another command has put into the folder meanwhile."""
    if _holds_pack(output):
        latest = type(model).from_pretrained(output, model.base, tokenizer=model.tokenizer)
        for attribute in [name for name in latest.attributes if find(name, model.attributes)]:
            latest.pack.remove(attribute)
        model.merge(latest)
    model.save_pretrained(output)


def describe(
    descriptions: Annotated[
        list[str], Argument(metavar="VALUE=WORDS...", help='Such as "formal=This text is formal".')
    ],
    attribute: Annotated[str, Option(help="The new attribute's name.")],
    output: Output,
    model: options.Model = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Make an attribute from one description per value, with no data and no training."""
    words = options.pairs(descriptions, "A description")
    composite = open_output(output, model)
    composite.add_attribute(attribute, words, overwrite)
    save_output(composite, output)
    note(f"Saved {attribute} ({', '.join(words)}) in {output}.")


def merge(
    packs: Annotated[list[str], Argument(help="Packs for one base model.")],
    output: Output,
    model: options.Model = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Put the attributes of several packs into one."""
    if _holds_pack(output):
        packs = [str(output), *(pack for pack in packs if Path(pack).resolve() != output.resolve())]
    first, *others = packs
    composite = options.load_model(first, model)
    for pack in others:
        composite.merge(pack, overwrite)
    composite.save_pretrained(output)
    note(f"Saved {', '.join(composite.attributes)} in {output}.")


def push(
    pack: Annotated[str, Argument(help="The pack's folder or bundled name.")],
    repo_id: Annotated[str, Argument(help="Where it goes: user/name.")],
    private: Annotated[bool, Option("--private", help="If the repository is new, make it private.")] = False,
    revision: options.Revision = None,
) -> None:
    """Upload a pack to the Hub. Log in first with `hf auth login`."""
    from hf_ctg.packs import storage

    print(storage.push(pack, repo_id, private or None, revision=revision).commit_url)
