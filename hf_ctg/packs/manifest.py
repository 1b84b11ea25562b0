"""The schema of `pack.json`. docs/pack-format.md describes it."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from hf_ctg.names import fold
from hf_ctg.packs.identity import Identity
from hf_ctg.packs.source import Source

MANIFEST = "pack.json"
FORMAT_VERSION = 1


class Record(BaseModel):
    """What a pack knows about an attribute besides its prefixes."""

    gain: float = Field(default=1.0, gt=0, allow_inf_nan=False)  # scales evidence, so that strength 1 is right
    data: str | None = None  # the training data and its terms
    training: dict[str, Any] = {}
    results: dict[str, Any] = {}


class Entry(BaseModel):
    attribute: str
    value: str | None  # None for the general prefix
    folder: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]*$")]  # a plain name, so never a way out of the pack
    sha256: str


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    base_model: Identity
    attributes: dict[str, Record]
    prefixes: list[Entry]
    card_sha256: str | None = None  # tells a generated card from one that somebody edited

    @model_validator(mode="after")
    def _check_attributes(self) -> Self:
        if {entry.attribute for entry in self.prefixes} != self.attributes.keys():
            raise ValueError("the prefixes and the attributes do not match")
        return self

    @staticmethod
    def read(source: Source) -> "Manifest":
        try:
            content = source.json(MANIFEST)
        except FileNotFoundError as error:
            if source.has("adapter_config.json"):
                kind = source.json("adapter_config.json").get("peft_type")
                raise ValueError(
                    f"{source} is a single {kind} adapter, not a pack. Load a prefix with "
                    "CompositeModel.load_prefix, and a LoRA adapter into the base model."
                ) from error
            raise
        if isinstance(version := content.get("format_version"), int) and version > FORMAT_VERSION:
            raise ValueError(f"{source} has pack format {version}, which is newer than this hf_ctg. Upgrade hf_ctg.")
        try:
            return Manifest.model_validate(content)
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, problem["loc"]))
            raise ValueError(
                f"{MANIFEST} in {source} is damaged ({place}: {problem['msg']}). Download or save it again."
            ) from error


def saved_values(folder: Path, attribute: str) -> list[str]:
    """The attribute's values in the pack in that folder, if there are any, without loading a model."""
    entries = Manifest.read(Source(folder)).prefixes if (folder / MANIFEST).exists() else []
    return [entry.value for entry in entries if entry.value is not None and fold(entry.attribute) == fold(attribute)]
