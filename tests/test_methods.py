"""Each method's options, and the pieces of maths that the matrix's defaults do not reach."""

import pytest
import tiny
import torch
from reference import Reference, Text, assert_matches
from reference import nucleus as sorted_nucleus

from hf_ctg import CompositeModel, FPTProcessor, GuidanceProcessor, TARAProcessor, VanillaProcessor
from hf_ctg.engine.sampling import draw, nucleus

REQUEST = {"mood": "glad", "topic": "art"}
INPUTS = tiny.batch([5, 9, 14, 5], [21, 8])
SCORES = {"max_new_tokens": 5, "eos_token_id": None, "return_dict_in_generate": True, "output_scores": True}


@pytest.mark.parametrize("top_p", [0.0, 0.3, 0.8, 0.999])
@pytest.mark.parametrize("spread", [0.01, 1, 30])
def test_the_nucleus_is_exact_at_any_size(top_p, spread):
    logits = spread * torch.randn(3, 20_000, generator=torch.Generator().manual_seed(0)).double()
    logits[0, :9000] = -torch.inf
    assert torch.equal(nucleus(logits, top_p), torch.stack([sorted_nucleus(row, top_p) for row in logits]).isfinite())


def test_draw_never_takes_an_impossible_token(monkeypatch):
    logits = torch.tensor([[-torch.inf, 0, -torch.inf, 0, -torch.inf]])
    for chance, token in ((0.0, 3), (1 - 2**-24, 1)):
        monkeypatch.setattr(torch, "rand", lambda shape, generator, chance=chance: torch.full(shape, chance))
        assert draw(logits).item() == token


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        (FPTProcessor, {"alpha": [1.5, 6], "top_p": 0.5}, {}),
        (FPTProcessor, {"alpha": {"Topic": 6}}, {"alpha": [3, 6]}),
        (TARAProcessor, {"normalize": False, "mu": 0.5, "top_k": 3, "top_p": 0.7}, {}),
        (TARAProcessor, {"mu": 1e3}, {}),
        (GuidanceProcessor, {"strength": 0.3}, {}),
        (GuidanceProcessor, {"strength": 2.5}, {}),
    ],
)
def test_options_follow_the_equations(model, kind, options, expected):
    output = model.generate(**INPUTS, logits_processor=[kind(model, REQUEST, **options)], **SCORES)
    name = kind.__name__.removesuffix("Processor").lower()
    assert_matches(output, Reference("gpt2", name, REQUEST, INPUTS, **options | expected))


def test_guidance_avoids_a_value_and_guards_against_repeats(model):
    few = {"prefix_allowed_tokens_fn": lambda *_: [3, 4], "max_new_tokens": 12}
    written = model.generate(**INPUTS, attributes=REQUEST, **SCORES | few).sequences
    processor = GuidanceProcessor(model, {"mood": "glad"}, avoid={"topic": "art"})
    reference = Reference("gpt2", "guidance", REQUEST, tiny.batch([5, 9, 14, 5]), avoid=["topic"])
    for end in range(4, 16):
        ids = written[:1, :end]
        scores = processor(ids, model.base(ids).logits[:, -1])
        torch.testing.assert_close(scores.exp(), reference(ids, None).exp(), atol=1e-4, rtol=0)
    with pytest.raises(ValueError, match="also requested"):
        GuidanceProcessor(model, REQUEST, avoid={"topic": "war"})


@pytest.mark.parametrize("settings", [{}, {"do_sample": True}, {"num_beams": 2, "repetition_penalty": 1.5}])
def test_strength_0_is_the_base_model_to_the_token(model, settings):
    outputs = []
    for route, control in ((model, {"attributes": REQUEST, "strength": 0}), (model.base, {})):
        torch.manual_seed(0)
        outputs.append(route.generate(**INPUTS, max_new_tokens=12, **control, **settings))
    assert torch.equal(*outputs)


def test_more_strength_never_gives_less_of_the_value(model):
    ids, text = torch.tensor([[5, 9]]), Text("gpt2", [5, 9], [])
    pull = (text.next("mood", "glad").log_softmax(0) - text.next("mood", "sad").log_softmax(0)).float()
    scores = (
        GuidanceProcessor(model, {"mood": "glad"}, s)(ids, model.base(ids).logits[:, -1]) for s in (0, 0.1, 0.3, 1, 3)
    )
    expected_pulls = [(own[0].exp() @ pull).item() for own in scores]
    assert expected_pulls == sorted(expected_pulls)


def test_concatenation_joins_the_prefixes(model):
    joined, prefix = VanillaProcessor(model, REQUEST), model.pack.prefix
    assert torch.equal(joined.streams[0](), torch.cat([prefix("mood", "glad")(), prefix("topic", "art")()]))


def test_the_papers_rule_puts_the_widest_nucleus_first(model):
    def size(*key):
        texts = [Text("gpt2", model.tokenizer.encode("abc"[:end]), []) for end in (1, 2, 3)]
        return sum(sorted_nucleus(text.next(*key), 0.8).isfinite().sum().item() for text in texts) / 3

    sizes = {attribute: size(attribute, value) for attribute, value in REQUEST.items()}
    assert FPTProcessor.nucleus_sizes(model, REQUEST, ["abc"]) == pytest.approx(sizes)
    assert next(iter(FPTProcessor.widest_first(model, REQUEST, ["abc"]))) == max(sizes, key=sizes.get)


def test_calibration_gives_closer_prefixes_more_gain():
    model = CompositeModel(tiny.make_base(), tiny.make_tokenizer())
    model.add_attribute("near", {"a": "a text of one kind", "b": "b text of one kind"})
    model.add_attribute("far", {"a": "qqqqqqqqqqqqqqqqqq", "b": "XYZXYZXYZXYZXYZXYZ"})
    assert model.pack.records["near"].gain > model.pack.records["far"].gain


def test_a_chat_model_is_calibrated_inside_an_answer():
    plain, chat = (CompositeModel(tiny.make_base(), tiny.make_tokenizer(chat)) for chat in (False, True))
    for model in (plain, chat):
        model.add_attribute("far", {"a": "qqqqqqqqqq", "b": "XYZXYZXYZX"})
    assert chat.pack.records["far"].gain > plain.pack.records["far"].gain  # further from the prefix, it needs more
