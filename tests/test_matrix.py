"""Method x mode x architecture x route, against the uncached reference."""

import re
from functools import cache
from pathlib import Path

import pytest
import tiny
import torch
from reference import Reference, assert_matches

from hf_ctg.engine.network import ARCHITECTURES
from hf_ctg.methods.catalog import METHODS, make_processor

# Padding is end-of-text, and the second row also starts with a real one.
PADDED = ([5, 9, 14, 33, 7], [tiny.EOS, 21, 8], [40])
REPETITIVE = ([5, 9, 14, 5, 9, 14, 5, 9],)
MODES = {
    "greedy": (PADDED, {}),
    "sampling": (PADDED[:2], {"do_sample": True, "top_k": 0, "num_return_sequences": 2}),
    "beams": (PADDED[:2], {"num_beams": 3, "num_return_sequences": 2}),
    "static cache": (PADDED, {"cache_implementation": "static"}),
    "no cache": (PADDED, {"use_cache": False}),
    "prompt lookup": (REPETITIVE, {"prompt_lookup_num_tokens": 3}),
    "assisted": (REPETITIVE, {"assistant_model": None}),
}
SETTINGS = {"max_new_tokens": 5, "eos_token_id": None, "return_dict_in_generate": True, "output_scores": True}

model_of = cache(tiny.make_model)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_both_routes_equal_the_reference(architecture, method, mode):
    model, (rows, settings) = model_of(architecture), MODES[mode]
    request = {"topic": "sci/tech"} if method == "vanilla" else {"topic": "sci/tech", "mood": "sad"}
    inputs, processor = tiny.batch(*rows), make_processor(method, model, request)
    reference = Reference(architecture, method, request, inputs)
    if mode == "assisted":
        settings = {"assistant_model": tiny.make_base("gpt2", seed=1)}
    for route in (model, model.base):
        torch.manual_seed(0)
        output = route.generate(**inputs, logits_processor=[processor], **SETTINGS, **settings)
        if mode == "beams":
            expected = model.base.generate(**inputs, logits_processor=[reference], **SETTINGS, **settings)
            assert output.sequences.tolist() == expected.sequences.tolist()
            torch.testing.assert_close(output.sequences_scores, expected.sequences_scores, atol=1e-3, rtol=0)
        else:
            assert len(output.scores) == 5
            assert_matches(output, reference)


def test_the_support_table_lists_what_the_matrix_covers():
    page = Path(__file__).parents[1].joinpath("docs/support.md").read_text(encoding="utf-8")
    rows = dict(re.findall(r"^\| (Architectures|Methods|Modes) \| (.*) \|$", page, re.MULTILINE))
    listed = {name: set(cell.replace("`", "").split(", ")) for name, cell in rows.items()}
    assert listed == {"Architectures": set(ARCHITECTURES), "Methods": set(METHODS), "Modes": set(MODES)}
