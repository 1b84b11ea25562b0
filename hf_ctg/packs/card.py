"""A pack's model card, generated from its manifest."""

import json
import re
from collections.abc import Mapping

from huggingface_hub import ModelCard, ModelCardData

from hf_ctg.packs.identity import is_hub_id
from hf_ctg.packs.manifest import Manifest, Record

CARD = "README.md"
CARD_MARK = b"library_name: hf_ctg"  # tells a card from some other README in the same folder
TEMPLATE = """---
{metadata}
---

# {title}

Prefixes that control what a language model writes, for the `hf_ctg` library. The base model is {base}.

## Use

```python
from hf_ctg import CompositeModel

model = CompositeModel.from_pretrained({arguments})
print(model.write("The lake", attributes={request}))
```

{attributes}

## Limits

- The prefixes work with this base model only.
- Control makes an attribute likely, not certain. A non-toxic prefix is no safety filter.
- The texts carry the biases and errors of the base model and of the training data, whose terms may restrict their use.
"""


def model_card(manifest: Manifest, name: str) -> ModelCard:
    base = manifest.base_model
    on_hub = is_hub_id(base.name or "")
    values: dict[str, list[str]] = {attribute: [] for attribute in manifest.attributes}
    for entry in manifest.prefixes:
        if entry.value is not None:
            values[entry.attribute].append(entry.value)
    metadata = ModelCardData(
        base_model=base.name if on_hub else None,
        library_name="hf_ctg",
        pipeline_tag="text-generation",
        tags=["controllable-text-generation", "prefix-tuning", "peft"],
    )
    revision = f" at revision {_text(base.revision)}" if base.revision else ""
    return ModelCard(
        TEMPLATE.format(
            metadata=metadata.to_yaml(),
            title=_text(name),
            base=_text(base.name) + revision if on_hub else "not on the Hub: pass your copy as `base_model`",
            arguments=_code(name) + ("" if on_hub else ", base_model=base_model"),
            request=_code(next(({attribute: max(own)} for attribute, own in values.items() if own), {})),
            attributes="\n\n".join(_section(key, values[key], record) for key, record in manifest.attributes.items()),
        )
    )


def _section(attribute: str, values: list[str], record: Record) -> str:
    parts = [
        f"## {_text(attribute)}",
        f"Values: {', '.join(map(_text, sorted(values)))}.",
        f"Data: {_text(record.data or 'not stated')}",
        _table("Training", record.training),
        _table("Measured", record.results),
    ]
    return "\n\n".join(filter(None, parts))


def _table(title: str, rows: Mapping[str, object]) -> str:
    lines = [f"| {_text(key)} | {_text(value)} |" for key, value in rows.items()]
    return "\n".join([f"| {title} | |", "|---|---|", *lines]) if lines else ""


def _text(value: object) -> str:
    """Markdown that shows `value` as it is."""
    line = " ".join(str(value).split())
    return re.sub(r"[\\`*\[\]<>&|~$#]|\b_|_\b", lambda match: f"&#{ord(match[0])};", line)


def _code(value: object) -> str:
    """A one-line Python literal, which therefore cannot close the code block."""
    return json.dumps(value, ensure_ascii=False).replace("`", "\\x60").replace("<", "\\x3c")
