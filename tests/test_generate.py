"""What users expect of `generate` beyond the equations."""

import gc
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny
import torch
from reference import Reference, assert_matches
from transformers import (
    GenerationConfig,
    LogitsProcessor,
    SuppressTokensLogitsProcessor,
    TextIteratorStreamer,
    pipeline,
)

from hf_ctg import FPTProcessor, GuidanceProcessor, PerPromptProcessor, TARAProcessor
from hf_ctg.methods.catalog import METHODS, make_processor

REQUEST = {"mood": "glad", "topic": "art"}
INPUTS = tiny.batch([5, 9, 14, 5], [21, 8])
ONE = tiny.batch([5, 9, 14, 5])
SCORES = {"max_new_tokens": 6, "eos_token_id": None, "return_dict_in_generate": True, "output_scores": True}

every_method = pytest.mark.parametrize("method", METHODS)
both_routes = pytest.mark.parametrize("route", [lambda model: model, lambda model: model.base], ids=["fused", "plain"])


def scores(model, processors, inputs=INPUTS, **settings):
    return torch.stack(model.generate(**inputs, logits_processor=processors, **SCORES | settings).scores, 1)


def assert_same(first, second):
    torch.testing.assert_close(first.softmax(-1), second.softmax(-1), atol=1e-4, rtol=0)


@every_method
@pytest.mark.parametrize(
    "settings",
    [
        {"repetition_penalty": 1.7},
        {"repetition_penalty": 1.7, "num_beams": 2},
        {"no_repeat_ngram_size": 1},
        {"sequence_bias": [[[7], 4.0]]},
        {"guidance_scale": 1.5},
        {"prefill_chunk_size": 2},
    ],
    ids=str,
)
def test_other_settings_give_the_same_on_both_routes(model, method, settings):
    processors = [make_processor(method, model, REQUEST)]
    assert_same(scores(model, processors, **settings), scores(model.base, processors, **settings))


@both_routes
@pytest.mark.parametrize("kind", [FPTProcessor, TARAProcessor])
def test_bias_temperature_and_other_processors_each_act_once(model, route, kind):
    class Nudge(LogitsProcessor):
        def __call__(self, input_ids, scores):
            return scores + (torch.arange(tiny.VOCABULARY) == 9)

    control = kind(model, REQUEST, top_p=1.0, **{"top_k": 0} if kind is TARAProcessor else {})
    plain = scores(route(model), [control], max_new_tokens=1)
    settings = {"sequence_bias": [[[7], 2.0]], "do_sample": True, "temperature": 2.0, "top_k": 0, "max_new_tokens": 1}
    plain[..., 7] += 2
    plain[..., 9] += 1
    for processors in ([Nudge(), control], [control, Nudge()]):
        assert_same(scores(route(model), processors, **settings), plain / 2)


@both_routes
@every_method
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_bans_hold_and_leave_a_token_at_extreme_strength(route, method, dtype):
    model = tiny.make_model().to(dtype)
    processor = make_processor(method, model, REQUEST, 1e6 if METHODS[method].dial else None)
    settings = {"prefix_allowed_tokens_fn": lambda *_: [3, 4, 200], "bad_words_ids": [[4]], "do_sample": True}
    output = route(model).generate(**INPUTS, logits_processor=[processor], **SCORES, **settings)
    assert set(output.sequences[:, 4:].flatten().tolist()) <= {3, 200}
    assert all(not step.isnan().any() and step.isfinite().any(-1).all() for step in output.scores)


@both_routes
@every_method
def test_a_ban_that_comes_after_the_control_still_leaves_a_token(model, route, method):
    processors = [make_processor(method, model, REQUEST), SuppressTokensLogitsProcessor(range(tiny.VOCABULARY - 1))]
    output = route(model).generate(**INPUTS, logits_processor=processors, max_new_tokens=4)
    assert (output[:, 4:] == tiny.VOCABULARY - 1).all()


@every_method
@pytest.mark.parametrize("seed", range(3))
def test_a_row_does_not_depend_on_padding_order_or_earlier_calls(model, method, seed):
    chance, processors = random.Random(seed), [make_processor(method, model, REQUEST)]
    rows = [[chance.randrange(50) for _ in range(chance.randint(1, 9))] for _ in range(4)]
    alone = [scores(model, processors, tiny.batch(row))[0] for row in rows]
    for _ in range(3):
        order = chance.choices(range(4), k=chance.randint(1, 5))
        together = scores(chance.choice([model, model.base]), processors, tiny.batch(*(rows[i] for i in order)))
        assert_same(together, torch.stack([alone[i] for i in order]))


@both_routes
@pytest.mark.parametrize("settings", [{}, {"num_beams": 2}])
def test_each_prompt_may_have_its_own_method(model, route, settings):
    processors = [make_processor(method, model, REQUEST) for method in METHODS]
    processors += [FPTProcessor(model, {"topic": "war"}, alpha=7), processors[0]]
    rows = [[index + 1, 9, 30] for index in range(len(processors))]
    together = scores(route(model), [PerPromptProcessor(processors)], tiny.batch(*rows), **settings)
    alone = [scores(model, [processor], tiny.batch(row), **settings) for processor, row in zip(processors, rows)]
    assert_same(together, torch.cat(alone))


def test_lists_give_each_prompt_its_own_attributes_and_strength(model):
    inputs = tiny.batch([5, 9], [5, 9], [5, 9])
    together = scores(model, [], inputs, attributes=[REQUEST, {"mood": "sad"}, {}], strength=[{"topic": 2}, 0.5, 1])
    alone = [GuidanceProcessor(model, REQUEST, {"topic": 2}), GuidanceProcessor(model, {"mood": "sad"}, 0.5)]
    assert_same(together, torch.cat([scores(model, own, tiny.batch([5, 9])) for own in ([alone[0]], [alone[1]], [])]))


@both_routes
def test_a_conversation_goes_on_from_the_returned_cache(model, route):
    processor = FPTProcessor(model, REQUEST)
    first = route(model).generate(**ONE, logits_processor=[processor], **SCORES)
    inputs = tiny.batch([*first.sequences[0].tolist(), 11, 12])
    second = route(model).generate(**inputs, cache=first.cache, logits_processor=[processor], **SCORES)
    assert_matches(second, Reference("gpt2", "fpt", REQUEST, inputs))


@both_routes
def test_streamers_stopping_criteria_and_raw_logits(model, route):
    streamer = TextIteratorStreamer(model.tokenizer, skip_prompt=True)
    output = route(model).generate(
        **ONE,
        logits_processor=[FPTProcessor(model, REQUEST)],
        streamer=streamer,
        stopping_criteria=[lambda ids, _: torch.tensor([ids.shape[1] == 7])],
        output_logits=True,
        **SCORES,
    )
    assert output.sequences.shape[1] == 7
    assert "".join(streamer) == model.tokenizer.decode(output.sequences[0, 4:])
    torch.testing.assert_close(output.logits[0], model.base(**ONE).logits[:, -1], atol=1e-4, rtol=0)


def test_samples_follow_the_returned_scores(model):
    settings = {"do_sample": True, "num_return_sequences": 4000, "max_new_tokens": 1, "attributes": REQUEST}
    torch.manual_seed(0)
    output = model.generate(**ONE, **SCORES | settings)
    shares = output.sequences[:, -1].bincount(minlength=tiny.VOCABULARY) / 4000
    torch.testing.assert_close(shares, output.scores[0][0].softmax(-1), atol=0.03, rtol=0)
    torch.manual_seed(0)
    assert torch.equal(model.generate(**ONE, **settings), output.sequences)


@both_routes
def test_pipeline(model, route, caplog):
    processors, prompts = [FPTProcessor(model, REQUEST)], ["a", "some words", "more"]
    settings = {"logits_processor": processors, "do_sample": False, "max_new_tokens": 5}
    writer = pipeline("text-generation", model=route(model), tokenizer=model.tokenizer)
    texts = [own[0]["generated_text"] for own in writer(prompts, batch_size=2, return_full_text=False, **settings)]
    assert texts == model.write(prompts, **settings)
    assert "not supported" not in caplog.text


def test_pipeline_takes_attributes(model):
    settings = {"attributes": REQUEST, "strength": 2, "do_sample": False, "max_new_tokens": 5}
    writer = pipeline("text-generation", model=model, tokenizer=model.tokenizer)
    assert writer("abc", return_full_text=False, **settings)[0]["generated_text"] == model.write("abc", **settings)


def test_a_processor_called_by_hand_follows_the_text(model):
    processor, reference = TARAProcessor(model, REQUEST), Reference("gpt2", "tara", REQUEST, ONE)
    for text in ([5, 9, 14, 5], [5, 9, 14, 5, 8], [5, 9, 14, 5, 3], [1, 2, 3, 4]):
        ids = torch.tensor([text])
        assert_same(processor(ids, model.base(ids).logits[:, -1]), reference(ids, None))


def test_threads_share_a_model_and_its_processors(model):
    processors = [
        make_processor(method, model, {"mood": mood}) for method in ("fpt", "guidance") for mood in ("glad", "sad")
    ]
    jobs = [(route, processor) for route in (model, model.base) for processor in processors] * 3
    with ThreadPoolExecutor(4) as pool:
        for (route, processor), result in zip(jobs, pool.map(lambda job: scores(job[0], [job[1]]), jobs)):
            assert_same(result, scores(route, [processor]))


@both_routes
def test_the_base_model_is_untouched_before_during_and_after_an_interrupt(route):
    def state():
        modules = [(m.training, set(vars(m)), len(m._forward_hooks), len(m._forward_pre_hooks)) for m in base.modules()]
        configs = base.config.to_dict(), base.config._attn_implementation, base.generation_config.to_dict()
        return modules, configs, [p.requires_grad for p in base.parameters()], base(**ONE).logits.tolist()

    def interrupt(ids, _):
        assert state() == before
        raise KeyboardInterrupt

    base = tiny.make_base()
    before, model = state(), tiny.make_model(base=base)
    processors = [FPTProcessor(model, REQUEST)]
    expected = scores(model, processors)
    with pytest.raises(KeyboardInterrupt):
        scores(route(model), processors, stopping_criteria=[interrupt])
    assert state() == before
    assert_same(scores(route(model), processors), expected)


def test_a_thousand_calls_leave_nothing_behind(model):
    def call(times):
        for index in range(times):
            (model, model.base)[index % 2].generate(**ONE, logits_processor=[processor], max_new_tokens=1)
        gc.collect()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects()), sys.getallocatedblocks()

    processor = GuidanceProcessor(model, REQUEST)
    (tensors, blocks), (tensors_after, blocks_after) = call(50), call(1000)
    assert tensors_after <= tensors
    assert blocks_after - blocks < 1000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"attributes": {"mod": "glad"}}, "Did you mean 'mood'.*mood, topic"),
        ({"attributes": {"mood": "glda"}}, "Did you mean 'glad'.*glad, sad"),
        ({"attributes": {"mood": "glad", "MOOD": "sad"}}, "twice"),
        ({"attributes": "glad"}, "mapping"),
        ({"attributes": [REQUEST] * 3}, "3 requests for 2 prompts"),
        ({"strength": float("nan")}, "strength must be a number"),
        ({"attributes": None, "strength": 2}, "strength belongs to attributes"),
        ({"strength": -1}, "strength must be a number"),
        ({"strength": {"colour": 1}}, "Unknown attribute in strength"),
        ({"cache_implementation": "paged"}, "paged cache"),
        ({"generation_config": GenerationConfig(cache_implementation="paged")}, "paged cache"),
        (tiny.batch([1] * 124), "too long for the model's context of 128 tokens less a prefix of 5"),
        ({"max_new_tokens": 121}, "max_new_tokens to 120"),
        (tiny.batch([1], []), "prompt is empty"),
        ({"input_ids": torch.zeros(1, 0), "attention_mask": None}, "prompt is empty"),
        ({"attention_mask": INPUTS["attention_mask"].flip(1)}, "padded on the right"),
        ({"input_ids": None, "inputs_embeds": torch.zeros(2, 4, 32)}, "Pass input_ids"),
    ],
)
def test_bad_requests_name_the_cause(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.generate(**INPUTS | {"attributes": REQUEST, "max_new_tokens": 2} | arguments)


def test_the_context_can_be_filled(model):
    assert model.generate(**INPUTS, attributes=REQUEST, max_new_tokens=120, eos_token_id=None).shape[1] == 124


def test_write_starts_an_empty_prompt_from_nothing_and_streams_the_same(model):
    settings = {"attributes": {" Mood": "GLAD"}, "do_sample": False, "max_new_tokens": 8}
    expected = model.tokenizer.decode(model.generate(**tiny.batch([tiny.EOS]), **settings)[0], skip_special_tokens=True)
    assert model.write("", **settings) == "".join(model.stream("", **settings)) == expected
    with pytest.raises(ValueError, match="Unknown attribute"):
        list(model.stream("a", attributes={"x": "y"}))


def test_a_chat_model_is_prompted_through_its_template(model):
    model.pack.tokenizer, settings = tiny.make_tokenizer(chat=True), {"attributes": REQUEST, "do_sample": False}
    expected = model.write("[u]Hi;[a]", chat=False, **settings)
    assert model.write(["Hi", [{"role": "user", "content": "Hi"}]], **settings) == [expected] * 2
