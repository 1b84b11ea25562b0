"""Configs, saving and loading, and packs that are not what they should be."""

import json
import shutil
import warnings
from pathlib import Path

import pytest
import tiny
import torch
from huggingface_hub import ModelCard
from peft import LoraConfig, PeftModel, PrefixTuningConfig, get_peft_model
from tiny import files

from hf_ctg import CompositeModel, FPTConfig, FPTProcessor, GuidanceConfig, TARAConfig
from hf_ctg.packs import storage

IDS = torch.tensor([[5, 9, 14]])
WORDS = {"très bien": "All is well", "../sci/tech": "Nothing is well at all"}


def first_prefix(folder):
    return folder / json.loads((folder / "pack.json").read_text())["prefixes"][0]["folder"]


def edit_manifest(folder, change):
    manifest = json.loads((folder / "pack.json").read_text())
    change(manifest)
    (folder / "pack.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    "config", [FPTConfig(alpha=1.1), TARAConfig(lambda_reg=0.5), GuidanceConfig(num_virtual_tokens=4)]
)
def test_a_config_keeps_its_class_and_fields_and_stock_peft_loads_it_silently(tmp_path, config):
    get_peft_model(tiny.make_base(), config).save_pretrained(tmp_path, save_embedding_layers=False)
    loaded = FPTConfig.from_pretrained(tmp_path)
    assert isinstance(loaded, PrefixTuningConfig)
    assert (loaded.own_fields(), loaded.num_virtual_tokens) == (config.own_fields(), config.num_virtual_tokens)
    with warnings.catch_warnings(action="error"):
        PeftModel.from_pretrained(tiny.make_base(), tmp_path)


@pytest.mark.parametrize("architecture", ["gpt2", "qwen3"])
def test_stock_peft_reads_a_described_prefix_as_its_words(tmp_path, architecture):
    model = CompositeModel(tiny.make_base(architecture), tiny.make_tokenizer())
    model.add_attribute("tone", {"a": "Long enough to need no filler", "b": "Short"})
    model.save_pretrained(tmp_path)
    with warnings.catch_warnings(action="error"):
        stock = PeftModel.from_pretrained(tiny.make_base(architecture), first_prefix(tmp_path))
    words = model.tokenizer("Long enough to need no filler:\n", return_tensors="pt").input_ids
    expected = model.base(torch.cat([words, IDS], 1)).logits[:, -3:]
    torch.testing.assert_close(stock(IDS, torch.ones_like(IDS)).logits, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("half", [False, True])
def test_a_pack_round_trips_and_saves_again_byte_for_byte(tmp_path, model, half):
    model.add_attribute("Ton/e", WORDS)
    model.save_pretrained(tmp_path / "a/pack", half=half)
    loaded = CompositeModel.from_pretrained(tmp_path / "a", subfolder="pack", base_model=model.base)
    assert loaded.attributes == model.attributes
    for key in model.pack.slots:
        weight = model.pack.prefix(*key)()
        assert torch.equal(loaded.pack.prefix(*key)(), weight.half().float() if half else weight)
    loaded.save_pretrained(tmp_path / "b/pack")
    assert files(tmp_path / "a") == files(tmp_path / "b")


def test_the_first_format_still_opens():
    """Never regenerate these files: users have packs like them."""
    folder = Path(__file__).parent / "format-1"
    model = CompositeModel.from_pretrained(folder / "pack", base_model=str(folder / "base"))
    assert model.attributes == {"tone": ["../sci/tech", "très bien"]}
    processor = FPTProcessor(model, {"tone": "très bien"}, top_p=1.0)
    expected = torch.tensor(json.loads((folder / "expected.json").read_text()))
    torch.testing.assert_close(processor(IDS, torch.zeros(1, tiny.VOCABULARY))[0, :8], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError(28, "No space left on device")])
@pytest.mark.parametrize("writes", range(10))
def test_a_save_that_stops_at_any_write_leaves_the_earlier_pack_whole(pack_folder, monkeypatch, failure, writes):
    def publish(*paths, left=iter(range(writes)), real=storage._publish):  # noqa: B008
        if next(left, None) is None:
            raise failure
        real(*paths)

    model, before = CompositeModel.from_pretrained(pack_folder), files(pack_folder)
    model.add_attribute("mood", WORDS, overwrite=True)
    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, OSError)):
        patch.setattr(storage, "_publish", publish)
        model.save_pretrained(pack_folder)
    assert before.items() <= files(pack_folder).items()
    model.save_pretrained(pack_folder)
    assert CompositeModel.from_pretrained(pack_folder).attributes["mood"] == sorted(WORDS)
    assert len([path for path in pack_folder.iterdir() if path.is_dir()]) == 7


def test_weights_that_are_not_finite_are_never_saved(pack_folder):
    model, before = CompositeModel.from_pretrained(pack_folder), files(pack_folder)
    model.pack.prefix("topic", "war").weight[0, 0] = torch.nan
    with pytest.raises(ValueError, match="not finite"):
        model.save_pretrained(pack_folder)
    assert files(pack_folder) == before


def test_a_save_deletes_only_what_the_model_knew_of_unless_asked(pack_folder, base_folder):
    other, before = CompositeModel(base_folder), files(pack_folder)
    other.add_attribute("tone", WORDS)
    with pytest.raises(ValueError, match="mood, topic this save would delete"):
        other.save_pretrained(pack_folder)
    assert files(pack_folder) == before
    model = CompositeModel.from_pretrained(pack_folder)
    model.pack.remove("mood")
    model.save_pretrained(pack_folder)
    assert list(CompositeModel.from_pretrained(pack_folder).attributes) == ["topic"]
    other.save_pretrained(pack_folder, overwrite=True)
    assert list(CompositeModel.from_pretrained(pack_folder).attributes) == ["tone"]


def test_a_card_that_somebody_edited_is_kept(pack_folder):
    (pack_folder / "README.md").write_text("My own words")
    for _ in range(2):
        CompositeModel.from_pretrained(pack_folder).save_pretrained(pack_folder)
    assert (pack_folder / "README.md").read_text() == "My own words"


def test_the_card_shows_labels_as_text_and_its_snippet_runs(tmp_path, base_folder, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = CompositeModel(base_folder)
    model.add_attribute("<b>|x", {'```\n<script>"{{ x }}': "One", "[a](b)": "Two"})
    model.save_pretrained("pack")
    text = ModelCard.load("pack/README.md").text
    before, snippet, after = text.split("```")
    assert not any(markup in before + after for markup in ("<script", "<b>", "[a]", base_folder))
    exec(snippet.removeprefix("python"), {"base_model": model.base})
    assert capsys.readouterr().out.strip()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda pack: (first_prefix(pack) / "adapter_model.safetensors").write_bytes(b"\0" * 9),
            "truncated or was changed",
        ),
        (lambda pack: (first_prefix(pack) / "adapter_config.json").write_text("{}"), "truncated or was changed"),
        (lambda pack: shutil.rmtree(first_prefix(pack)), "has no file"),
        (lambda pack: (pack / "pack.json").write_text('{"format'), "pack.json.*damaged"),
        (lambda pack: edit_manifest(pack, lambda m: m.update(format_version=2)), "newer.*Upgrade"),
        (lambda pack: edit_manifest(pack, lambda m: m["prefixes"][0].update(folder="../base")), "damaged.*folder"),
        (lambda pack: edit_manifest(pack, lambda m: m["attributes"].clear()), "damaged"),
        (lambda pack: shutil.rmtree(pack), "not a folder"),
    ],
)
def test_a_damaged_pack_names_the_cause(pack_folder, damage, message):
    damage(pack_folder)
    with pytest.raises((ValueError, OSError), match=message):
        CompositeModel.from_pretrained(pack_folder)


def test_a_pack_knows_its_base_model_in_any_precision_and_refuses_its_lookalike(pack_folder):
    assert CompositeModel.from_pretrained(pack_folder, dtype=torch.bfloat16).dtype == torch.bfloat16
    for other in (tiny.make_base(seed=1), tiny.make_base(num_hidden_layers=1)):
        with pytest.raises(ValueError, match="another base model"):
            CompositeModel.from_pretrained(pack_folder, base_model=other)
        with pytest.raises(ValueError, match="another base model"):
            CompositeModel(other).load_prefix(first_prefix(pack_folder), "mood", "glad")


def test_load_prefix_refuses_what_does_not_fit(tmp_path, model, base_folder):
    get_peft_model(tiny.make_base("llama"), LoraConfig()).save_pretrained(
        tmp_path / "lora", save_embedding_layers=False
    )
    get_peft_model(storage.load_base(base_folder), FPTConfig()).save_pretrained(tmp_path / "named")
    model.base.name_or_path = "somebody/else"
    for folder, message in (
        (tmp_path / "lora", "LORA adapter"),
        (tiny.stock_prefixes("llama")["mood", "sad"][1], "another base model"),
        (tmp_path / "named", "another base model.*check_base_name"),
        (tiny.stock_prefixes("gpt2")["mood", "sad"][1], "already has mood=sad"),
    ):
        with pytest.raises(ValueError, match=message):
            model.load_prefix(folder, "Mood", "SAD")
    with pytest.raises(ValueError, match="single LORA adapter, not a pack"):
        CompositeModel.from_pretrained(tmp_path / "lora")


def test_only_fpt_needs_a_general_prefix():
    model = CompositeModel(tiny.make_base())
    model.load_prefix(tiny.stock_prefixes("gpt2")["mood", "sad"][1], "mood", "sad")
    assert model.generate(IDS, attributes={"mood": "sad"}, max_new_tokens=2).shape == (1, 5)
    with pytest.raises(ValueError, match="no general prefix"):
        FPTProcessor(model, {"mood": "sad"})


def test_packs_of_one_base_model_merge(pack_folder, base_folder):
    model = CompositeModel(base_folder)
    model.add_attribute("tone", WORDS)
    model.merge(pack_folder)
    assert list(model.attributes) == ["tone", "mood", "topic"]
    with pytest.raises(ValueError, match="already has mood, topic"):
        model.merge(pack_folder)
    with pytest.raises(ValueError, match="another base model"):
        model.merge(CompositeModel(tiny.make_base(seed=1)))
