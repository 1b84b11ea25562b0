"""The manual's Python runs, on a tiny model in place of the real ones, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
import tiny

from hf_ctg import CompositeModel

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_the_snippets_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)  # a folder takes precedence over a Hub id or a bundled pack of its name
    base = tiny.save_base("openai-community/gpt2", max_position_embeddings=512)
    tiny.save_base("HuggingFaceTB/SmolLM2-135M-Instruct", chat=True, max_position_embeddings=512)
    model = CompositeModel(base)
    for attribute, values in (("sentiment", "negative positive"), ("topic", "business science sports world")):
        model.add_attribute(attribute, {value: value for value in values.split()})
    model.save_pretrained("gpt2-starter")
    exec("\n".join(snippets(page)), {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
