"""The losses against their equations, and what users expect of a `Trainer`."""

import math
import subprocess
import sys

import pytest
import tiny
import torch
from datasets import ClassLabel, Dataset
from peft import get_peft_model
from transformers import Trainer, TrainerCallback, TrainingArguments

from hf_ctg import CompositeModel, FPTConfig, GuidanceConfig, PrefixTrainer, PrefixTrainingArguments, TARAConfig
from hf_ctg.data.examples import Examples
from hf_ctg.training.excerpts import Excerpts

LETTERS = {"a": "abc", "m": "mno", "x": "xyz"}
DATA = Dataset.from_list(
    [{"text": (own * 9)[i % 3 :][: 4 + i], "tone": label} for i in range(8) for label, own in LETTERS.items()]
)
CONFIGS = {
    "fpt": FPTConfig(),
    "contrastive": FPTConfig(contrastive_weight=0.6),
    "tara": TARAConfig(temperature=0.5, lambda_reg=0.7, lambda_var=30.0),
    "guidance": GuidanceConfig(),
    "mlp": FPTConfig(prefix_projection=True),
}
SGD = {"optim": "sgd", "learning_rate": 0.5, "max_grad_norm": 0, "train_sampling_strategy": "sequential"}

every_objective = pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)


def make_trainer(folder, config=None, model=None, data=DATA, trainer=(), **arguments):
    defaults = {"max_steps": 3, "bf16": False, "save_strategy": "no", "disable_tqdm": True, "warmup_steps": 0}
    model = model or CompositeModel(tiny.make_base("llama"), tiny.make_tokenizer(chat=True))
    args = PrefixTrainingArguments(str(folder), **defaults | arguments)
    return PrefixTrainer(model, args, data, data, attribute="tone", peft_config=config, **dict(trainer))


def weights(model):
    return torch.cat([model.pack.prefix(*key)().detach() for key in model.pack.slots])


def trained(*args, resume=None, **kwargs):
    trainer = make_trainer(*args, **kwargs)
    start = weights(trainer.model)
    trainer.train(resume)
    assert (weights(trainer.model) - start).abs().max() > 1e-3
    return weights(trainer.model)


def equation(name, model, config):
    """The loss over DATA, one text at a time, through stock peft."""
    stock = get_peft_model(tiny.make_base("llama"), FPTConfig(num_virtual_tokens=len(model.prefixes[0].weight)))
    total, tokens = 0, 0
    for row in DATA:
        ids = model.tokenizer(row["text"], return_tensors="pt").input_ids
        logits = {}
        for value in [*LETTERS, None]:
            swapped = {"prompt_encoder.default.embedding.weight": model.pack.prefix("tone", value)()}
            logits[value] = torch.func.functional_call(stock, swapped, (ids, torch.ones_like(ids)))["logits"][0, :-1]
        nll = {value: -own.log_softmax(-1)[range(len(own)), ids[0, 1:]] for value, own in logits.items()}
        own, count = nll[row["tone"]], ids.shape[1] - 1
        tokens += 1 if name == "contrastive" else count
        if name == "contrastive":
            told_apart = -(torch.exp(-own.mean()) / sum(torch.exp(-nll[value].mean()) for value in LETTERS)).log()
            total += (0.4 * own.mean() + 0.6 * told_apart + nll[None].mean()) / 2
        elif name == "tara":
            for p, loss in zip((logits[row["tone"]] / config.temperature).softmax(-1), own):
                total += loss + config.lambda_reg * (
                    (p**2).sum().sqrt() - config.lambda_var * ((p - p.mean()) ** 2).mean()
                )
        elif name == "guidance":
            for t in range(1, count + 1):
                likelihoods = {value: torch.exp(-0.3 * nll[value][:t].sum().double()) for value in LETTERS}
                total += 0.2 * own[t - 1] - 0.8 * (likelihoods[row["tone"]] / sum(likelihoods.values())).log().float()
        else:
            total += (own.sum() + nll[None].sum()) / 2
    return total / tokens


@pytest.mark.parametrize("name", CONFIGS)
def test_each_loss_and_its_gradient_equal_the_equation(tmp_path, name):
    trainer = make_trainer(tmp_path, CONFIGS[name], max_rivals=2)
    model, batch = trainer.model, trainer.data_collator([trainer.train_dataset[i] for i in range(len(DATA))])
    ours, expected = trainer.compute_loss(model, batch), equation(name, model, CONFIGS[name])
    torch.testing.assert_close(ours, expected)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    torch.testing.assert_close(torch.autograd.grad(ours, parameters), torch.autograd.grad(expected, parameters))


@every_objective
def test_a_batch_of_8_equals_2_accumulated_batches_of_4_and_activation_checkpointing(tmp_path, config):
    whole = trained(tmp_path, config, **SGD)
    torch.testing.assert_close(
        trained(tmp_path, config, per_device_train_batch_size=4, gradient_accumulation_steps=2, **SGD), whole
    )
    torch.testing.assert_close(trained(tmp_path, config, activation_checkpointing=True, **SGD), whole)


@every_objective
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, config):
    settings = {"max_steps": 7, "save_strategy": "steps", "save_steps": 2, "save_total_limit": None}
    unbroken = trained(tmp_path, config, **settings)
    assert torch.equal(trained(tmp_path, config, resume=str(tmp_path / "checkpoint-4"), **settings), unbroken)


def test_two_processes_under_torchrun_equal_one(tmp_path):
    subprocess.run([*tiny.TWO_PROCESSES, __file__, tmp_path], check=True)
    for name, config in CONFIGS.items():
        torch.testing.assert_close(torch.load(tmp_path / name), trained(tmp_path, config, **SGD))


@pytest.mark.parametrize("bf16", [False, True])
def test_training_tells_the_values_apart_and_leaves_the_base_model_alone(tmp_path, bf16):
    base = tiny.make_base()
    before = {name: weight.clone() for name, weight in base.state_dict().items()}
    trainer = make_trainer(
        tmp_path, model=CompositeModel(base, tiny.make_tokenizer()), max_steps=60, learning_rate=0.1, bf16=bf16
    )
    trainer.train()
    assert trainer.evaluate()["eval_accuracy"] > 0.9
    torch.testing.assert_close(base.state_dict(), before, atol=0, rtol=0)
    assert all(weight.grad is None and weight.requires_grad for weight in base.parameters())
    assert base.config.use_cache and not base.training


def test_the_best_checkpoint_is_loaded_at_the_end(tmp_path):
    class Watch(TrainerCallback):
        def on_evaluate(self, *_, model, **__):
            seen.append(weights(model))

    seen, every_step = [], {"eval_strategy": "steps", "save_strategy": "steps", "eval_steps": 1, "save_steps": 1}
    worst_is_best = {"load_best_model_at_end": True, "metric_for_best_model": "loss", "greater_is_better": True}
    final = trained(tmp_path, FPTConfig(), trainer={"callbacks": [Watch()]}, **every_step, **worst_is_best)
    assert torch.equal(final, seen[0]) and not torch.equal(final, seen[-1])


@every_objective
def test_a_new_value_trains_alone(tmp_path, config):
    first = make_trainer(tmp_path, config, data=DATA.filter(lambda row: row["tone"] != "x"))
    first.train()
    first.save_model(tmp_path / "pack")
    before = {path: path.read_bytes() for path in tmp_path.glob("pack/*/*")}
    model = CompositeModel.from_pretrained(tmp_path / "pack", tiny.make_base("llama"), tokenizer=tiny.make_tokenizer())
    trained(tmp_path, config, model, DATA.filter(lambda row: row["tone"] == "x"))
    model.save_pretrained(tmp_path / "pack")
    assert model.attributes == {"tone": ["a", "m", "x"]}
    assert len(before) == 9 and all(path.read_bytes() == content for path, content in before.items())


def test_descriptions_are_a_starting_point(tmp_path):
    model = CompositeModel(tiny.make_base(), tiny.make_tokenizer())
    model.add_attribute("Tone", LETTERS)
    described = weights(model)
    with pytest.raises(ValueError, match=r"already has.*retrain"):
        make_trainer(tmp_path, model=model)
    assert torch.equal(weights(make_trainer(tmp_path, model=model, trainer={"retrain": True}).model), described)


def test_a_loss_that_is_not_finite_stops_the_run(tmp_path):
    trainer = make_trainer(tmp_path, save_strategy="steps", save_steps=1)
    trainer.model.prefixes[0].weight[0, 0] = math.inf
    with pytest.raises(FloatingPointError, match="learning rate"):
        trainer.train()
    assert not list(tmp_path.iterdir())


def test_two_trainers_on_one_model_each_train_their_own_attribute(tmp_path):
    first = make_trainer(tmp_path)
    PrefixTrainer(first.model, first.args, DATA, attribute="other", label_column="tone")
    before = weights(first.model)
    first.train()
    changed = (weights(first.model) != before).any(1)
    own = 4 * len(first.model.pack.prefix("tone", "a").weight)
    assert changed[:own].all() and not changed[own:].any()


def test_minutes_cut_the_run_short(tmp_path):
    trainer = make_trainer(tmp_path, max_steps=10**6, minutes=1e-9)
    assert trainer.train().global_step == 1


@pytest.mark.parametrize(
    ("columns", "read", "learned"),
    [
        ({"Prompt": "Say:", "Completion": " yes"}, "Say: yes", " yes"),
        (
            {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yo"}]},
            "[u]Hi;[a]Yo;",
            "Yo;",
        ),
    ],
)
def test_only_the_completion_is_learned(tmp_path, columns, read, learned):
    data = Dataset.from_list([columns | {"tone": i % 2} for i in range(8)]).cast_column(
        "tone", ClassLabel(names=["no", "yes"])
    )
    trainer = make_trainer(tmp_path, data=data)
    batch, decode = next(iter(trainer.get_train_dataloader())), trainer.model.tokenizer.decode
    assert (decode(batch["input_ids"][0]), decode(batch["labels"][0][batch["labels"][0] >= 0])) == (read, learned)
    assert trainer.model.attributes == {"tone": ["no", "yes"]}


@pytest.mark.parametrize("rows", [{"text": ["qrsqrsqrs", ""]}, {"prompt": ["qrsqrsqr"], "completion": ["s"]}])
def test_neutral_texts_lose_their_pull(tmp_path, rows):
    def spread(**options):
        trainer = make_trainer(tmp_path, trainer=options, max_steps=60, learning_rate=0.1)
        trainer.train()
        ids = trainer.model.tokenizer(["qrsqrsqrs"] * 3, return_tensors="pt").input_ids
        return (
            trainer.model(ids, prefix_ids=torch.arange(3), labels=ids)
            .token_losses.var(0)[-1 if "prompt" in rows else ...]
            .mean()
        )

    assert spread(neutral_dataset=Dataset.from_dict(rows)) < spread() / 3


def test_excerpts_find_the_sentence_that_carries_the_label():
    rows = [
        {"text": f"The plot goes on. And on and on. It was {label} stuff. The end came.", "tone": label}
        for label in ("great", "awful") * 5
    ]
    assert Excerpts(Examples.of(Dataset.from_list(rows), "tone"), 4)[1]["text"] == "It was awful stuff."


def test_a_model_name_and_a_data_set_are_enough(tmp_path, base_folder, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trainer = PrefixTrainer(base_folder, train_dataset=DATA.rename_column("tone", "label"))
    trainer.train()
    trainer.save_model("pack")
    assert CompositeModel.from_pretrained("pack").attributes == {"label": ["a", "m", "x"]}


def test_the_stock_trainer_trains_and_resumes_a_composite_model_as_it_does_a_peft_model(tmp_path):
    def train(model, resume=None, **columns):
        rows = [
            {"input_ids": ids, "labels": ids, "attention_mask": [1] * 4, **columns}
            for ids in [[5, 9, 14, i] for i in range(8)]
        ]
        settings = {"max_steps": 4, "save_steps": 2, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
        args = TrainingArguments(tmp_path / type(model).__name__, use_cpu=True, disable_tqdm=True, **settings, **SGD)
        Trainer(model, args, train_dataset=Dataset.from_list(rows)).train(resume)

    stock = get_peft_model(tiny.make_base("llama"), FPTConfig())
    stock.save_pretrained(tmp_path / "start", save_embedding_layers=False)
    train(stock)
    for resume in (None, str(tmp_path / "CompositeModel/checkpoint-2")):
        model = CompositeModel(tiny.make_base("llama"))
        model.load_prefix(tmp_path / "start", "tone", "a")
        train(model, resume, prefix_ids=model.prefix_id("tone", "a"))
        torch.testing.assert_close(weights(model), stock.get_prompt_embedding_to_save("default"))


if __name__ == "__main__":  # one of torchrun's processes
    for name, config in CONFIGS.items():
        result = trained(sys.argv[1], config, per_device_train_batch_size=4, **SGD)
        if torch.distributed.get_rank() == 0:
            torch.save(result, f"{sys.argv[1]}/{name}")
