"""A base model's prefixes, by attribute and value."""

from collections.abc import Callable, Mapping

from peft import PeftModel
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_ctg.names import choose, find
from hf_ctg.packs.identity import Identity, check_shape
from hf_ctg.packs.manifest import Record
from hf_ctg.packs.prefix import Prefix

Request = Mapping[str, str]  # attribute -> value
LazyPrefix = Callable[[], Prefix]


def unwrap(model: PreTrainedModel | PeftModel) -> PreTrainedModel:
    """The transformers model itself. LoRA layers live inside it, so they stay in effect."""
    if not isinstance(model, PeftModel):
        return model
    if model.active_peft_config.is_prompt_learning:
        raise ValueError("This model already has a prompt adapter. Pass its base model, and use load_prefix.")
    return model.get_base_model()


class Pack:
    """Prefixes for `base`. The value None stands for an attribute's general prefix."""

    def __init__(self, base: PreTrainedModel | PeftModel, tokenizer: PreTrainedTokenizerBase | None = None) -> None:
        self.base = unwrap(base)
        self.identity = Identity.of(self.base)
        self.tokenizer = tokenizer
        self.records: dict[str, Record] = {}
        self.slots: dict[tuple[str, str | None], Prefix | LazyPrefix] = {}
        self.held: set[tuple[str, str | None]] = set()  # every slot it ever had: a save may replace or drop those

    @property
    def attributes(self) -> dict[str, list[str]]:
        return {
            attribute: sorted(value for owner, value in self.slots if owner == attribute and value is not None)
            for attribute in self.records
        }

    def need_tokenizer(self) -> PreTrainedTokenizerBase:
        if self.tokenizer is None:
            raise ValueError("This needs a tokenizer, and the base model came without one. Pass it as tokenizer.")
        return self.tokenizer

    def attribute(self, name: str) -> str:
        return choose(name, self.records, "attribute")

    def key(self, attribute: str, value: str | None) -> tuple[str, str | None]:
        """The slot that these names stand for, as the pack spells them."""
        attribute = self.attribute(attribute)
        if value is not None:
            return attribute, choose(value, self.attributes[attribute], f"{attribute} value")
        if (attribute, None) not in self.slots:
            raise ValueError(
                f"{attribute!r} has no general prefix, which FPT needs. Load one with load_prefix(..., value=None), "
                "train the attribute with FPTConfig, or use another method."
            )
        return attribute, None

    def resolve(self, request: Request) -> dict[str, str]:
        """A request as the pack spells it."""
        if not isinstance(request, Mapping) or None in request.values():
            raise ValueError(
                f"Attributes are a mapping such as {{'sentiment': 'positive'}}, not {request!r}. "
                "For one request per prompt, use PerPromptProcessor."
            )
        resolved = dict(self.key(*item) for item in request.items())
        if len(resolved) < len(request):
            raise ValueError(f"{dict(request)} names an attribute twice. Give it one value.")
        return {attribute: str(value) for attribute, value in resolved.items()}

    def prefix(self, attribute: str, value: str | None) -> Prefix:
        key = self.key(attribute, value)
        if not isinstance(prefix := self.slots[key], Prefix):
            self.slots[key] = prefix = prefix()
        return prefix

    def contest(self, attribute: str, value: str) -> list[Prefix | None]:
        """A value's prefix, then its rivals: the other values, or else the general prefix, or else the base model."""
        rivals: list[Prefix | None] = [
            self.prefix(attribute, other) for other in self.attributes[attribute] if other != value
        ]
        if not rivals and (attribute, None) in self.slots:
            rivals = [self.prefix(attribute, None)]
        return [self.prefix(attribute, value), *(rivals or [None])]

    def add(self, attribute: str, value: str | None, prefix: Prefix, overwrite: bool = False) -> None:
        check_shape(prefix, self.base)
        attribute = find(attribute, self.records) or attribute.strip()
        if value is not None:
            value = find(value, self.attributes.get(attribute, ())) or str(value).strip()
        if not attribute or value == "":
            raise ValueError("An attribute or a value has an empty name. Give it one.")
        if (attribute, value) in self.slots and not overwrite:
            name = f"a general prefix for {attribute}" if value is None else f"{attribute}={value}"
            raise ValueError(f"The pack already has {name}. Use another name, or ask to overwrite it.")
        self.records.setdefault(attribute, Record())
        self.slots[attribute, value] = prefix
        self.held.add((attribute, value))

    def remove(self, attribute: str, value: str | None = None) -> None:
        """Drop one value, or a whole attribute."""
        attribute, value = self.key(attribute, value) if value is not None else (self.attribute(attribute), None)
        if value is not None and self.attributes[attribute] != [value]:
            del self.slots[attribute, value]
            return
        del self.records[attribute]
        self.slots = {key: prefix for key, prefix in self.slots.items() if key[0] != attribute}

    def merge(self, other: "Pack", overwrite: bool = False) -> None:
        """Take over the other pack's attributes, all or none."""
        other.identity.check(self.identity)
        common = [name for name in other.records if find(name, self.records)]
        if common and not overwrite:
            raise ValueError(f"The pack already has {', '.join(common)}. Use another name, or ask to overwrite it.")
        for name in common:
            self.remove(name)
        self.records |= {name: record.model_copy(deep=True) for name, record in other.records.items()}
        self.slots |= other.slots
        self.held |= other.held
