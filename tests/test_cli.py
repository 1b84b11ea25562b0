"""The commands, on a tiny model."""

import json
import subprocess
import sys

import pytest
import tiny
from tiny import files

from hf_ctg import CompositeModel, PrefixTrainer
from hf_ctg.names import printable

CSV = "text,tone\n" + "".join(f"{'abc' * n},a\n{'xyz' * n},x\n" for n in range(1, 11))


@pytest.fixture
def train(cli, tmp_path, base_folder):
    def run(output, *options, data=CSV, **kwargs):
        (tmp_path / "data.csv").write_bytes(data.encode())
        return cli(
            "train",
            tmp_path / "data.csv",
            "--attribute",
            "tone",
            "--model",
            base_folder,
            "--output",
            output,
            *options,
            **kwargs,
        )

    return run


def test_help_imports_no_heavy_library():
    check = (
        "import sys, hf_ctg.cli; assert not {'torch', 'transformers', 'numpy'} & set(sys.modules); hf_ctg.cli.main()"
    )
    assert (
        b"generate" in subprocess.run([sys.executable, "-c", check, "--help"], check=True, capture_output=True).stdout
    )


def test_generate_prints_what_python_writes(cli, pack_folder):
    options = (
        "--set",
        "mood=glad",
        "--avoid",
        "topic=war",
        "--strength",
        "mood=2",
        "--temperature",
        0,
        "--max-new-tokens",
        9,
    )
    printed = cli("generate", "[bold]a", "--pack", pack_folder, *options).stdout
    model = CompositeModel.from_pretrained(pack_folder)
    text = model.write(
        "[bold]a",
        attributes={"mood": "glad"},
        avoid={"topic": "war"},
        strength={"mood": 2},
        do_sample=False,
        max_new_tokens=9,
    )
    assert printed == printable(f"[bold]a{text}\n")


def test_several_samples_are_written_together(cli, pack_folder):
    options = ("--set", "mood=glad", "--samples", 3, "--seed", 0, "--max-new-tokens", 9)
    printed = cli("generate", "abc", "--pack", pack_folder, *options).stdout
    model = CompositeModel.from_pretrained(pack_folder)
    texts = model.write(["abc"] * 3, attributes={"mood": "glad"}, max_new_tokens=9, seed=0)
    assert printed == "".join(printable(f"abc{text}\n\n") for text in texts)


@pytest.mark.parametrize(("name", "content"), [("a.txt", "one\n\ntwo\n"), ("a.csv", "n;Prompt\n1;one\n2;two\n")])
def test_a_file_of_prompts_becomes_json_lines(cli, pack_folder, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    command = ("generate", "--prompts", tmp_path / name, "--output", tmp_path / "out.jsonl", "--pack", pack_folder)
    cli(*command, "--set", "MOOD=glad", "--samples", 2, "--method", "fpt")
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [(row["prompt"], row["text"][:3], row["attributes"]) for row in rows] == [
        (prompt, prompt, {"mood": "glad"}) for prompt in ("one", "one", "two", "two")
    ]
    assert "--overwrite" in cli(*command, fails=True).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a", "--set", "mood=gald"], "Did you mean 'glad'"),
        (["a", "--set", "mood"], "equals sign"),
        (["a" * 200, "--set", "mood=glad"], "too long"),
        (["a", "--set", "mood=glad", "--method", "ftp"], "Unknown method"),
        (["a", "--set", "mood=glad", "--strength", "much"], "--strength takes"),
        (["a", "--pack", "nowhere"], "not a folder"),
        (["a", "--chat"], "no chat template"),
        ([], "either a prompt"),
    ],
)
def test_generate_errors_are_one_message(cli, pack_folder, arguments, message):
    result = cli("generate", "--pack", pack_folder, *arguments, fails=True)
    assert message in result.stderr and not result.stdout


def test_a_chat_model_prints_only_its_answer(cli, tmp_path):
    base, pack = tiny.save_base(tmp_path / "chat", chat=True), tmp_path / "pack"
    cli("describe", "a=One", "b=Two", "--attribute", "tone", "--model", base, "--output", pack)
    answer = CompositeModel.from_pretrained(pack).write(
        "[u]Hi;[a]", chat=False, attributes={"tone": "a"}, do_sample=False
    )
    assert (
        cli("generate", "Hi", "--pack", pack, "--set", "tone=a", "--temperature", 0).stdout == printable(answer) + "\n"
    )


def test_train_reports_and_gives_one_pack_for_every_form_of_the_file(train, tmp_path):
    result = train(tmp_path / "a/pack")
    assert "Held-out accuracy" in result.stdout and "sample after" in result.stdout and "should take" in result.stderr
    messy = "\ufeffMy data\r\n\r\n" + CSV.replace(",", ";").replace("\n", "\r\n\r\n").replace("tone", "Tone")
    assert "Skipped 21 rows" in train(tmp_path / "b/pack", data=messy).stderr
    assert files(tmp_path / "a") == files(tmp_path / "b")


def test_train_adds_to_a_pack_and_overwrites_only_when_asked(train, pack_folder):
    before = {name: content for name, content in files(pack_folder).items() if len(name.parts) > 1}
    train(pack_folder, "--steps", 2)
    assert before.items() <= (added := files(pack_folder)).items()
    assert "already has tone" in train(pack_folder, fails=True).stderr
    assert files(pack_folder) == added
    train(pack_folder, "--overwrite", "--preset", "tara")
    assert before.items() <= files(pack_folder).items() and files(pack_folder) != added


def test_train_keeps_what_was_added_to_the_pack_meanwhile(train, cli, pack_folder, monkeypatch):
    def plan(trainer, real=PrefixTrainer.plan):
        other = CompositeModel.from_pretrained(pack_folder)
        other.add_attribute("late", {"a": "One", "b": "Two"})
        other.save_pretrained(pack_folder)
        return real(trainer)

    monkeypatch.setattr(PrefixTrainer, "plan", plan)
    train(pack_folder, "--steps", 1)
    assert set(CompositeModel.from_pretrained(pack_folder).attributes) == {"mood", "topic", "tone", "late"}


def test_an_interrupted_run_resumes_to_the_same_pack(train, tmp_path, monkeypatch):
    def interrupt(trainer, *args, real=PrefixTrainer.training_step):
        if trainer.state.global_step == 4:
            raise KeyboardInterrupt
        return real(trainer, *args)

    train(tmp_path / "a/pack")
    with monkeypatch.context() as patch:
        patch.setattr(PrefixTrainer, "training_step", interrupt)
        train(tmp_path / "b/pack", fails=True)
    (state,) = tmp_path.glob("b/pack/*/checkpoint-4/trainer_state.json")
    state.write_text("{")  # as a kill during that save would leave it
    assert "Resuming from checkpoint-3" in train(tmp_path / "b/pack").stderr
    assert files(tmp_path / "a") == files(tmp_path / "b")


def test_bad_data_is_refused_before_the_model_loads(train, tmp_path):
    result = train(tmp_path / "pack", "--model", "no/such-model", data=CSV.replace(",x", ",a"), fails=True)
    assert "single label" in result.stderr


def test_merge(cli, pack_folder, base_folder, tmp_path):
    cli("describe", "a=One", "b=Two", "--attribute", "tone", "--model", base_folder, "--output", tmp_path / "words")
    cli("merge", pack_folder, tmp_path / "words", "--output", tmp_path / "both")
    assert list(CompositeModel.from_pretrained(tmp_path / "both").attributes) == ["mood", "topic", "tone"]


def test_a_learning_rate_is_used_and_recorded(train, tmp_path):
    train(tmp_path / "new", "--steps", 1, "--learning-rate", 0.003)
    assert CompositeModel.from_pretrained(tmp_path / "new").pack.records["tone"].training["learning rate"] == 0.003
