"""The packs that this project ships, on the real GPT-2."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from hf_ctg import CompositeModel
from hf_ctg.packs.source import BUNDLED

YELP = Path(__file__).parents[1] / "model_cards/gpt2-yelp"


@pytest.fixture(scope="module")
def starter():
    return CompositeModel.from_pretrained("gpt2-starter")


def test_the_starter_is_small_and_offers_nothing_toxic(starter):
    assert sum(path.stat().st_size for path in BUNDLED.rglob("*")) < 8e6
    assert starter.attributes == {
        "sentiment": ["negative", "positive"],
        "topic": ["business", "science", "sports", "world"],
        "toxicity": ["nontoxic"],
    }


@pytest.mark.parametrize(
    ("pack", "prompt", "wanted", "likely", "unlikely"),
    [
        ("gpt2-starter", "The weather was", {"sentiment": "positive"}, " beautiful", " bad"),
        ("gpt2-starter", "The weather was", {"sentiment": "negative"}, " bad", " beautiful"),
        ("gpt2-starter", "They talked about the", {"topic": "sports"}, " game", " war"),
        (YELP, "We ordered some", {"cuisine": "mexican"}, " tacos", " sushi"),
    ],
)
def test_the_packs_steer(starter, pack, prompt, wanted, likely, unlikely):
    model = CompositeModel.from_pretrained(pack, starter.base_model)
    settings = {"max_new_tokens": 1, "return_dict_in_generate": True, "output_scores": True}
    scores = model.generate(**model.tokenizer(prompt, return_tensors="pt"), attributes=wanted, **settings).scores[0][0]
    first, second = scores[torch.tensor(model.tokenizer.encode(likely + unlikely))]
    assert first > second + 3


def test_the_default_command_prints_text_and_no_warning(starter):
    command = [sys.executable, "-m", "hf_ctg", "generate", "The lake", "--set", "sentiment=positive", "--seed", "0"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.startswith("The lake") and len(result.stdout.split()) > 10
    assert not result.stderr.strip()
