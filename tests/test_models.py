"""Base models as they come: other precisions, LoRA, `device_map`, later changes, and models that are refused."""

import pytest
import tiny
import torch
from peft import LoraConfig, get_peft_model
from reference import Reference, Text, assert_matches, tara
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM, CompileConfig

from hf_ctg import CompositeModel, FPTProcessor, TARAProcessor
from hf_ctg.engine import linear, twin
from hf_ctg.engine.network import ARCHITECTURES, Network
from hf_ctg.methods.catalog import make_processor

REQUEST = {"mood": "glad", "topic": "art"}
INPUTS = tiny.batch([5, 9, 14, 5], [21, 8])
SCORES = {"max_new_tokens": 3, "eos_token_id": None, "return_dict_in_generate": True, "output_scores": True}


def first_scores(model, **options):
    processor = FPTProcessor(model, {"mood": "glad"}, **{"top_p": 1.0} | options)
    return model.generate(**INPUTS, logits_processor=[processor], **SCORES).scores[0]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.1), (torch.float16, 0.02)])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_half_precision_stays_near_the_reference(architecture, dtype, tolerance):
    model = tiny.make_model(architecture, tiny.make_base(architecture).to(dtype))
    processor = FPTProcessor(model, {"mood": "glad"}, alpha=1.5, top_p=1.0)
    reference = Reference(architecture, "fpt", {"mood": "glad"}, INPUTS, alpha=[1.5], top_p=2)
    for route in (model, model.base):
        assert_matches(route.generate(**INPUTS, logits_processor=[processor], **SCORES), reference, tolerance)


def test_a_lora_adapter_counts_while_enabled_and_after_merging():
    plain = first_scores(tiny.make_model("llama"))
    lora = get_peft_model(
        tiny.make_base("llama"), LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    )
    model = tiny.make_model("llama", lora)
    adapted = first_scores(model)
    assert (adapted - plain).abs().max() > 0.1
    processor = FPTProcessor(model, {"mood": "glad"}, top_p=1.0)
    torch.testing.assert_close(lora.generate(**INPUTS, logits_processor=[processor], **SCORES).scores[0], adapted)
    with lora.disable_adapter():
        torch.testing.assert_close(first_scores(model), plain)
    lora.merge_and_unload()
    torch.testing.assert_close(first_scores(model), adapted, atol=1e-4, rtol=0)


def test_packed_weights_follow_an_edit_of_one_number(monkeypatch):
    model = tiny.make_model()
    before = first_scores(model)
    model.base.transformer.h[0].mlp.c_proj.weight.data[3, 5] += 4
    after = first_scores(model)
    monkeypatch.setattr(twin, "COPY_LIMIT", 0)
    assert (after - before).abs().max() > 0.01
    torch.testing.assert_close(after, first_scores(model), atol=1e-4, rtol=0)


def test_a_device_map_with_offloaded_layers(tmp_path):
    tiny.make_base("llama").save_pretrained(tmp_path)
    places = dict.fromkeys(["model.embed_tokens", "model.layers.0", "model.norm", "model.rotary_emb"], "cpu")
    places |= {"model.layers.1": "disk", "lm_head": "disk"}
    base = AutoModelForCausalLM.from_pretrained(tmp_path, device_map=places, offload_folder=tmp_path / "offload")
    model = tiny.make_model("llama", base)
    for route in (model, base):
        output = route.generate(**INPUTS, logits_processor=[FPTProcessor(model, REQUEST)], **SCORES)
        assert_matches(output, Reference("llama", "fpt", REQUEST, INPUTS))


@pytest.mark.parametrize("architecture", ["gpt2", "mistral"])
def test_the_compiled_step_is_one_graph_that_later_calls_reuse(architecture):
    def backend(graph, _):
        graphs.append(graph)
        return graph

    model, graphs = tiny.make_model(architecture), []
    settings = {"cache_implementation": "static", "compile_config": CompileConfig(True, backend=backend, mode=None)}
    for inputs in (INPUTS, tiny.batch([7, 7, 1, 2, 3, 9], [4])):
        output = model.generate(**inputs, attributes=REQUEST, **SCORES, **settings)
        assert_matches(output, Reference(architecture, "guidance", REQUEST, inputs))
    assert len(graphs) == 1


def test_long_prompts_are_read_in_chunks(model, monkeypatch):
    monkeypatch.setattr("hf_ctg.engine.streams.PREFILL_TOKENS", 100)
    inputs = tiny.batch(range(1, 100), range(50, 60))
    output = model.generate(**inputs, logits_processor=[FPTProcessor(model, REQUEST)], **SCORES)
    assert_matches(output, Reference("gpt2", "fpt", REQUEST, inputs))


@pytest.mark.parametrize("architecture", ["bloom", "gptj"])
def test_other_architectures_are_refused(architecture):
    with pytest.raises(ValueError, match=f"{architecture} architecture is not supported.*gpt2"):
        CompositeModel(tiny.make_base(architecture))


@pytest.mark.parametrize("vocabulary", [tiny.VOCABULARY, 320])
def test_tara_takes_a_larger_quality_model_whose_vocabulary_may_be_padded(model, vocabulary):
    large, inputs = tiny.make_base("llama", seed=3, num_hidden_layers=3, vocab_size=vocabulary), tiny.batch([5, 9])
    scores = large.generate(**inputs, logits_processor=[TARAProcessor(model, REQUEST)], **SCORES).scores[0][0]
    quality = large(**inputs).logits[0, -1, : tiny.VOCABULARY].double()
    expected = tara(Text("gpt2", [5, 9], []), REQUEST, quality=quality).softmax(0).float()
    torch.testing.assert_close(scores.exp()[: tiny.VOCABULARY], expected, atol=1e-4, rtol=0)
    assert scores[tiny.VOCABULARY :].isinf().all()


@pytest.mark.parametrize("changes", [{"vocab_size": 100}, {"vocab_size": 2048}, {"eos_token_id": 7}])
def test_a_quality_model_with_another_vocabulary_is_refused(model, changes):
    with pytest.raises(ValueError, match="another vocabulary"):
        tiny.make_base(**changes).generate(**INPUTS, logits_processor=[TARAProcessor(model, REQUEST)], **SCORES)


def test_fpt_gives_the_same_inside_any_model_but_cannot_take_over_its_penalties(model):
    other, processors = tiny.make_base("llama"), [FPTProcessor(model, REQUEST)]
    assert_matches(
        other.generate(**INPUTS, logits_processor=processors, **SCORES), Reference("gpt2", "fpt", REQUEST, INPUTS)
    )
    with pytest.raises(ValueError, match="own base model"):
        other.generate(**INPUTS, logits_processor=processors, repetition_penalty=2.0, **SCORES)


@pytest.mark.parametrize("method", ["guidance", "fpt", "tara"])
def test_a_step_reads_nothing_back_from_the_device(model, method, monkeypatch):
    class Reads(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, operator, _, args=(), kwargs=None):
            masks = operator is torch.ops.aten.index.Tensor and any(
                i is not None and i.dtype == torch.bool for i in args[1]
            )
            waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags)
            self.count += masks if operator is torch.ops.aten.index.Tensor else bool(waits)
            return operator(*args, **kwargs or {})

    def reads(generate, **options):
        counts = []
        for tokens in (2, 5):
            with Reads() as mode:
                generate(**INPUTS, do_sample=True, min_new_tokens=tokens, max_new_tokens=tokens, **options)
            counts.append(mode.count)
        return (counts[1] - counts[0]) / 3

    monkeypatch.setattr(torch.Tensor, "is_cpu", False)  # takes the branches that a GPU takes
    monkeypatch.setattr(torch.Tensor, "numpy", None)
    processors = [make_processor(method, model, REQUEST)]
    options = {"cache_implementation": "static", "compile_config": CompileConfig(backend="eager", mode=None)}
    assert reads(model.generate, logits_processor=processors, seed=0, **options) == 1  # the stop check


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_a_large_model_is_not_copied_and_gives_the_same_gradients(architecture, monkeypatch):
    def gradient():
        model = tiny.make_model(architecture)
        model.prefix_id("mood", "glad")
        model(**INPUTS, labels=INPUTS["input_ids"]).loss.backward()
        return model.prefixes[0].weight.grad, any(weight in linear._copies for weight in model.base.parameters())

    packed, was_copied = gradient()
    monkeypatch.setattr(twin, "COPY_LIMIT", 0)
    direct, is_copied = gradient()
    torch.testing.assert_close(direct, packed)
    assert was_copied and not is_copied


@pytest.mark.skipif(not linear.has_fast_bfloat16(), reason="this CPU gets no packed bfloat16 weights")
def test_logits_far_from_zero_stay_fine_in_mixed_precision():
    base = tiny.make_base(tie_word_embeddings=False)
    base.lm_head.weight.data -= 10
    hidden = torch.rand(3, 32, generator=torch.Generator().manual_seed(0))
    with torch.autocast("cpu", torch.bfloat16):
        logits = Network(base).logits(hidden)
    assert logits.max() < -100
    torch.testing.assert_close(logits, base.lm_head(hidden), atol=0.03, rtol=0)
