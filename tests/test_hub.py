"""Pushing and loading with the real huggingface_hub client. It reads its endpoint at import, hence new processes."""

import os
import subprocess
import sys
from pathlib import Path
from threading import Thread

import pytest
from hub_stand_in import TOKEN, Hub

START = """
import sys, tiny, torch, pytest
from hf_ctg import *
folder, token = sys.argv[1:]
access = dict(base_model=tiny.make_base(), revision="v2", token=token)
def scores(processor):
    return processor(torch.tensor([[5, 9, 14]]), torch.zeros(1, tiny.VOCABULARY))
"""
PUSH = """
from datasets import Dataset
from hf_ctg.cli import app
model = tiny.make_model(base=CompositeModel(tiny.save_base(folder + "/base")).base)
torch.save(scores(FPTProcessor(model, {"mood": "glad"})), folder + "/expected.pt")
model.push_to_hub("me/pack", token=token, private=True, revision="v2")
model.save_pretrained(folder + "/pack")
for name in "notes.txt", "README.md":
    open(f"{folder}/pack/{name}", "w").write("secret words")
app(["push", folder + "/pack", "me/by-command"], standalone_mode=False)
data = Dataset.from_dict({"text": ["secret words", "more secret words"] * 4, "tone": ["a", "b"] * 4})
pushing = dict(push_to_hub=True, hub_model_id="me/trained", hub_token=token)
args = PrefixTrainingArguments(folder + "/run", max_steps=2, save_steps=1, **pushing)
trainer = PrefixTrainer(folder + "/base", args, data, attribute="tone")
trainer.train()
trainer.push_to_hub()
"""
LOAD = """
model = CompositeModel.from_pretrained("me/pack", **access)
assert model.attributes["topic"] == ["art", "sci/tech", "war"]
request = {"mood": "glad"}
for processor in FPTProcessor(model, request), FPTProcessor.from_pretrained("me/pack", request, **access):
    assert torch.equal(scores(processor), torch.load(folder + "/expected.pt"))
"""
ONLINE = """
for name, wrong in {"token": None, "revision": "v3", "base_model": None}.items():
    with pytest.raises((OSError, ValueError), match=name):
        CompositeModel.from_pretrained("me/pack", **access | {name: wrong})
nested = CompositeModel.from_pretrained("me/nested", tiny.make_base(), subfolder="in/here")
assert nested.attributes == {"tone": ["a", "b"]}
assert type(FPTConfig.from_pretrained("me/trained", subfolder=open(folder + "/name").read())) is GuidanceConfig
"""


@pytest.fixture
def hub():
    with Hub() as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_round_trip_through_the_hub(hub, tmp_path):
    def run(script, home, **variables):
        clean = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        variables |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / home), "PYTHONPATH": str(Path(__file__).parent)}
        variables |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "NO_PROXY": "127.0.0.1"}
        subprocess.run([sys.executable, "-c", START + script, str(tmp_path), TOKEN], env=clean | variables, check=True)

    run(PUSH, "first")
    assert set(hub.repos) == {"me/pack", "me/by-command", "me/trained"}
    for files in (files for revisions in hub.repos.values() for files in revisions.values()):
        assert {Path(name).suffix for name in files} <= {".json", ".safetensors", ".md"}
        assert not any(
            leak.encode() in content for content in files.values() for leak in ("secret", TOKEN, str(tmp_path))
        )

    trained = hub.repos["me/trained"]["main"]
    hub.repos["me/nested"] = {"main": {f"in/here/{name}": content for name, content in trained.items()}}
    (tmp_path / "name").write_text(next(name for name in trained if name.startswith("tone-a")).split("/")[0])
    run(ONLINE + LOAD, "second")
    weights = {name.rpartition("-")[0] for name in hub.downloads if name.endswith(".safetensors")}
    assert weights == {"mood-glad", "mood-general"}

    hub.downloads.clear()
    run(LOAD, "second", HF_HUB_OFFLINE="1")
    assert not hub.downloads
