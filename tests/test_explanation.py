import math

import pytest
import torch
from reference import Text, fpt
from rich.console import Console

from hf_ctg import FPTProcessor, explain

REQUEST = {"mood": "glad", "topic": "art"}


def test_the_figures_equal_the_reference(model):
    explanation = explain(model, "ab", FPTProcessor(model, REQUEST), "cdé")
    prompt, written = model.tokenizer.encode("ab"), model.tokenizer.encode("cdé")
    assert [token.text for token in explanation.tokens] == ["c", "d", "", "é"]
    for index, (token, shown) in enumerate(zip(written, explanation.tokens)):
        text = Text("gpt2", prompt, written[:index])
        p = {value: text.next("topic", value).softmax(0)[token] for value in ("art", "sci/tech", "war")}
        assert shown.pulls["topic"] == pytest.approx(math.log(2 * p["art"] / (p["sci/tech"] + p["war"])), abs=1e-4)
        above = [text.next(*item).softmax(0) > text.next().softmax(0) for item in REQUEST.items()]
        assert shown.promotive == bool(above[0][token] == above[1][token])
        shares = torch.stack([(above[0] & above[1]).sum() / own.sum() for own in above])
        assert list(shown.weights.values()) == pytest.approx(shares.softmax(0).tolist(), abs=1e-4)
        change = fpt(text, REQUEST).softmax(0) - text.next().softmax(0)
        assert shown.lowered[0][1] == pytest.approx(change.min().item(), abs=1e-4)
        assert model.tokenizer.decode(change.argmax()) == shown.raised[0][0]


def test_without_a_continuation_it_explains_what_the_model_writes(model):
    explanation = explain(model, "ab", REQUEST, do_sample=False, max_new_tokens=6)
    written = model.write("ab", attributes=REQUEST, do_sample=False, max_new_tokens=6)
    assert "".join(token.text for token in explanation.tokens) == written.rstrip("\ufffd")


def test_a_users_text_stays_text(model, cli, pack_folder, tmp_path):
    hostile = "<script>[red]\x1b[2J"
    model.add_attribute("<i>", {"<u>": "One", "b": "Two"})
    explanation = explain(model, hostile, {"<i>": "<u>"}, "<img>")
    assert not any(tag in explanation._repr_html_() for tag in ("<script", "<img", "<i>", "<u>"))
    with (console := Console(force_terminal=True, width=200)).capture() as shown:
        console.print(explanation)
    assert "<script>[red]" in shown.get() and "\x1b[2J" not in shown.get() and "\x1b[30;" in shown.get()
    cli("explain", hostile, "--pack", pack_folder, "--set", "mood=sad", "--output", tmp_path / "a.html")
    assert "&lt;script&gt;[red]" in (tmp_path / "a.html").read_text(encoding="utf-8")
