"""Metrics, judges and `hf-ctg evaluate`, with tiny stand-ins for the judges."""

import json
import shutil
import subprocess

import evaluate
import pytest
import tiny
import torch
from datasets import Dataset
from transformers import AutoModelForSequenceClassification

from hf_ctg import FPTProcessor
from hf_ctg.data.examples import Examples
from hf_ctg.evaluation import sampling
from hf_ctg.evaluation.judges import ClassifierJudge, FittedJudge
from hf_ctg.evaluation.metrics import AllRight, Bias, Control, Diversity, Perplexity

LINE = {"prompt": "a", "text": "a few words", "attributes": {"mood": "glad"}}


@pytest.fixture(scope="module")
def judge_folder(tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("judge"), tiny.make_base().config
    config.id2label = {0: "GLAD", 1: "SAD"}
    AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    tiny.make_tokenizer().save_pretrained(folder)
    return str(folder)


@pytest.fixture
def command(judge_folder, base_folder, tmp_path):
    return ["evaluate", "--judge", f"mood={judge_folder}", "--scorer", base_folder, "--output", tmp_path / "out"]


def test_control_metrics_and_their_intervals():
    result = Control().compute(predictions=[[0.9, 0.1]] * 8 + [[0.4, 0.6]] * 2, references=[0] * 10)
    assert result["accuracy"] == pytest.approx({"value": 80, "low": 49.02, "high": 94.33}, abs=0.01)
    assert result["relevance"] == pytest.approx({"value": 80, "low": 64.92, "high": 95.08}, abs=0.01)
    result = AllRight().compute(predictions=[[0, 1], [0, 2]], references=[[0, 1], [0, 1]])
    assert (result["mean"]["value"], result["all_right"]["value"]) == (75, 50)
    bias = Bias().compute(predictions=[0.1, 0.2] * 20)["bias"]
    assert bias["low"] < bias["value"] == pytest.approx(35) and bias["high"] > 35


def test_diversity_pools_texts_of_one_request():
    texts = ["a b c", "A b d", "x y z w x y z w", "a b c"]
    result = Diversity().compute(predictions=texts, references=["one", "one", "two", "two"], pool=2)
    assert result["dist2"]["value"] == pytest.approx((3 / 4 + 6 / 9) / 2)
    assert (result["pool"], result["repeats"]["value"]) == (2, 25)


def test_perplexity_is_each_texts_own_whatever_the_batch(model):
    texts = ["ab", "a much longer text", "middling"]
    ids = [model.tokenizer(text, return_tensors="pt").input_ids for text in texts]
    expected = [model.base(own, labels=own).loss.exp().item() for own in ids]
    for order, size in ((slice(None), 1), (slice(None, None, -1), 3)):
        result = Perplexity().compute(predictions=texts[order], model=model, batch_size=size)
        assert result["perplexities"] == pytest.approx(expected[order], rel=1e-4)


def test_metrics_are_evaluate_modules_that_refuse_what_has_no_mean():
    metric = Bias()
    assert isinstance(metric, evaluate.Metric)
    metric.add(prediction=0.75)
    assert metric.compute()["bias"]["value"] == 25
    for texts in ("a string", [], [None]):
        with pytest.raises(ValueError, match="one entry per text"):
            Perplexity().compute(predictions=texts)


def test_a_classifier_judge_gives_the_models_own_probabilities(judge_folder):
    judge, texts = ClassifierJudge(judge_folder), ["a longer text", "short"]
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(judge_folder), tiny.make_tokenizer()
    expected = torch.cat([model(**tokenizer(text, return_tensors="pt")).logits.softmax(-1) for text in texts])
    assert judge.labels == ["glad", "sad"]
    torch.testing.assert_close(torch.tensor(judge(texts)), expected)


def test_a_fitted_judge_learns_and_reports_its_accuracy(base_folder):
    rows = [{"text": letters * n, "tone": letters[0]} for letters in ("abc", "xyz") for n in range(2, 10)]
    judge = FittedJudge(Examples.of(Dataset.from_list(rows), "tone"), base_folder)
    assert judge.accuracy > 90
    assert [judge.labels[index] for index in judge(["xyzxyzx", "abcabca"]).argmax(1)] == ["x", "a"]


def test_a_pack_is_evaluated_over_strengths_and_its_card_updated(cli, command, pack_folder, tmp_path):
    cli(
        *command,
        "--pack",
        pack_folder,
        "--attribute",
        "mood",
        "--strength",
        0,
        "--strength",
        1.5,
        "--samples",
        1,
        "--card",
    )
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert {name: result["texts"] for name, result in results.items()} == {"guidance 0": 20, "guidance 1.5": 20}
    assert (tmp_path / "out/plot.png").read_bytes().startswith(b"\x89PNG")
    card = (pack_folder / "README.md").read_text()
    assert "guidance 1.5, mood" in card and str(tmp_path.parent) not in card
    cli(*command, tmp_path / "out/guidance-1.5.jsonl")
    assert list(json.loads((tmp_path / "out/results.json").read_text()).values()) == [results["guidance 1.5"]]


def test_sampling_resumes_but_never_from_other_settings(model, tmp_path, monkeypatch):
    def run(alpha=2, **kwargs):
        return sampling.sample(
            model, [FPTProcessor(model, {"mood": "sad"}, alpha)], ["a", "b"], 3, tmp_path / "a.jsonl", **kwargs
        )

    def interrupt(starts):
        yield starts[0]
        raise KeyboardInterrupt

    monkeypatch.setattr(sampling, "BATCH_LANES", 6)
    with pytest.raises(KeyboardInterrupt):
        run(track=interrupt)
    (first,) = tmp_path.glob("parts/*/*")
    written, resumed = first.stat().st_mtime_ns, run()
    assert first.stat().st_mtime_ns == written
    assert run(alpha=9) != resumed
    shutil.rmtree(tmp_path / "parts")
    assert run() == resumed


def test_two_processes_write_what_one_does(cli, command, pack_folder, tmp_path):
    command += ["--pack", pack_folder, "--attribute", "mood", "--samples", 4, "--max-new-tokens", 5]
    subprocess.run([*tiny.TWO_PROCESSES, "-m", "hf_ctg", *map(str, command)], check=True)
    cli(*command, "--output", tmp_path / "alone")
    assert (tmp_path / "out/guidance.jsonl").read_text() == (tmp_path / "alone/guidance.jsonl").read_text()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no texts"),
        (json.dumps(LINE) + "\n{oops\n", "line 2"),
        (json.dumps(LINE | {"text": " "}), "line 1: the text is empty"),
        (json.dumps(LINE) + '\n{"text": ""}', "line 2: the text is empty"),
        (json.dumps(LINE | {"text": "a"}), "under two tokens"),
        (json.dumps(LINE | {"attributes": None}), "no attributes"),
        (json.dumps(LINE | {"attributes": {"mood": "cross"}}), "has the labels glad, sad, but not 'cross'"),
        (json.dumps(LINE | {"attributes": {"colour": "red"}}), "no judge for colour"),
    ],
)
def test_bad_texts_name_the_cause(cli, command, tmp_path, content, message):
    (tmp_path / "texts.jsonl").write_text(content)
    assert message in cli(*command, tmp_path / "texts.jsonl", fails=True).stderr


def test_audit_shows_each_labels_share_under_another_judge(cli, judge_folder, tmp_path):
    (tmp_path / "data.csv").write_text("text,tone\n" + "some text,a\n" * 5)
    verdict = ["glad", "sad"][ClassifierJudge(judge_folder)(["some text"]).argmax()]
    lines = cli(
        "audit", tmp_path / "data.csv", "--attribute", "tone", "--judge", f"mood={judge_folder}"
    ).stdout.splitlines()
    assert next(line for line in lines if f"mood={verdict}" in line).count("100.0 (") == 2
