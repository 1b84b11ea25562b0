"""`PrefixTrainer`: trains all the prefixes of one attribute."""

import math
import time
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from huggingface_hub import CommitInfo
from torch import Tensor, nn
from transformers import EvalPrediction, PreTrainedModel, Trainer, TrainerState, TrainingArguments, set_seed
from transformers.trainer import TRAINER_STATE_NAME

from hf_ctg.data.examples import Examples
from hf_ctg.model import CompositeModel
from hf_ctg.names import find
from hf_ctg.packs import storage
from hf_ctg.packs.config import GuidanceConfig, PrefixConfig
from hf_ctg.training.arguments import PrefixTrainingArguments
from hf_ctg.training.collator import NEUTRAL, Collator
from hf_ctg.training.excerpts import Excerpts
from hf_ctg.training.neutral import WithNeutral
from hf_ctg.training.objectives import Objective
from hf_ctg.training.sampler import SimilarLengths
from hf_ctg.training.setup import add_trainable

Batch = dict[str, Tensor]


class PrefixTrainer(Trainer):
    """Trains one prefix per label of a column. Afterwards `trainer.model` is a `CompositeModel` that has them.

    Args:
        model: A model's name, a model, or a `CompositeModel` to add the attribute to.
        train_dataset: Rows with a label and a text, a `prompt` and a `completion`, or chat `messages`.
        attribute: The attribute's name, and that of the label column unless `label_column` differs.
        peft_config: `GuidanceConfig` (the default), `FPTConfig` or `TARAConfig`: the objective.
        descriptions: A few words per label, which the prefixes start from.
        neutral_dataset: Texts whose traits no value should pick up, such as abusive ones. For `GuidanceConfig`.
        retrain: Also train the values that the model already has, from where they are.
        kwargs: Passed to `Trainer`: `callbacks`, `optimizers`, ...
    """

    def __init__(
        self,
        model: str | PreTrainedModel | CompositeModel,
        args: TrainingArguments | None = None,
        train_dataset: Dataset | Examples | None = None,
        eval_dataset: Dataset | Examples | None = None,
        *,
        attribute: str = "label",
        label_column: str | None = None,
        text_column: str | None = None,
        peft_config: PrefixConfig | None = None,
        descriptions: Mapping[str, str] | None = None,
        neutral_dataset: Dataset | None = None,
        retrain: bool = False,
        processing_class: Any = None,
        **kwargs: Any,
    ) -> None:
        if train_dataset is None:
            raise ValueError("Pass a train_dataset of labelled texts.")
        self.columns = label_column or attribute, text_column
        examples = self._examples(train_dataset)
        examples.check_counts()
        args = _as_prefix_arguments(args)
        self.objective = Objective(PrefixConfig.of(peft_config or GuidanceConfig()))
        if isinstance(self.objective.config, GuidanceConfig):  # or the labels' frequencies would pass for evidence
            examples = examples.balanced(args.seed)
        elif neutral_dataset is not None:
            raise ValueError("Only GuidanceConfig learns from neutral texts. Use it, or leave them out.")

        model = model if isinstance(model, CompositeModel) else CompositeModel(model, processing_class)
        self.attribute = find(attribute, model.attributes) or attribute.strip()
        set_seed(args.seed)
        self.values, self.general = add_trainable(
            model, self.attribute, examples.labels, self.objective.config, descriptions or {}, retrain
        )
        room = model.config.max_position_embeddings - max(len(prefix()) for prefix in model.prefixes)
        kwargs.setdefault("data_collator", Collator(model.pack.need_tokenizer(), self.values, args.max_length, room))
        kwargs.setdefault("compute_metrics", _accuracy)
        args.remove_unused_columns = False
        args._n_gpu = min(args.n_gpu, 1)  # DataParallel would not copy the base model; torchrun uses several GPUs
        self.prefixes = model.prefixes  # another trainer may put its own there, so ours go back before each use
        self.loss_is_scaled_for_ga = True
        texts: Any = Excerpts(examples, args.max_length * 3 // 4) if args.excerpts else examples
        if neutral_dataset is not None:
            texts = WithNeutral(texts, neutral_dataset, args.seed)
        super().__init__(model, args, train_dataset=texts, eval_dataset=eval_dataset, **kwargs)

    def train(self, resume_from_checkpoint: str | bool | None = None, **kwargs: Any) -> Any:
        self.model.prefixes = self.prefixes
        checkpoint = last_checkpoint(self.args.output_dir) if resume_from_checkpoint is True else resume_from_checkpoint
        if self.args.minutes is not None and checkpoint:  # the plan is part of the run: the learning rate follows it
            self.args.max_steps = TrainerState.load_from_json(Path(str(checkpoint), TRAINER_STATE_NAME)).max_steps
        elif self.args.minutes is not None:
            self.plan()
        output = super().train(checkpoint or resume_from_checkpoint, **kwargs)
        self.model.eval().calibrate(self.attribute)
        record = self.model.pack.records[self.attribute]
        record.training, record.results = self.settings(), {}
        return output

    def plan(self) -> tuple[int, float]:
        """Time a few batches, and cut the run down to `args.minutes`. Returns its steps and expected seconds."""
        args, size = self.args, self.args.train_batch_size
        per_epoch = math.ceil(len(self.train_dataset) / (size * args.world_size * args.gradient_accumulation_steps))
        steps = args.max_steps if args.max_steps > 0 else math.ceil(args.num_train_epochs * per_epoch)
        by_length, times = self.train_dataset.lengths.argsort(), []
        for share in (0.5, 0.125, 0.375, 0.625, 0.875):  # the first batch only warms up
            indices = by_length[int(share * len(by_length)) :][:size]
            batch = self._prepare_inputs(self.data_collator([self.train_dataset[index] for index in indices]))
            start = time.perf_counter()
            with self.accelerator.autocast():
                self.compute_loss(self.model.train(), batch).backward()
            self.model.prefixes[0].weight.sum().item()  # waits for the device
            times.append(time.perf_counter() - start)
        self.model.zero_grad()
        own = torch.tensor(times[1:], device=args.device).mean() * args.gradient_accumulation_steps
        seconds = self.accelerator.reduce(own, "mean").item()
        if args.minutes is not None:
            steps, args.minutes = min(steps, max(int(60 * args.minutes / seconds), 1)), None
        args.max_steps = steps
        return steps, steps * seconds

    def settings(self) -> dict[str, Any]:
        """What the model card says about this run."""
        args, own = self.args, self.objective.config.own_fields()
        return {
            "objective": own.pop("class"),
            **own,
            "prefix tokens": len(self.model.prefixes[0].weight),
            "steps": self.state.global_step,
            "texts per step": args.train_batch_size * args.gradient_accumulation_steps * args.world_size,
            "tokens per text, at most": args.max_length,
            "learning rate": args.learning_rate,
            "seed": args.seed,
        }

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[Batch], Tensor]:
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        scored = (_scored(batch).to(device) for batch in batches)
        count = sum(map(self.objective.count, scored), torch.zeros((), device=device))
        return batches, self.accelerator.reduce(count, "mean")  # the mean, as gradients are averaged over processes

    def compute_loss(
        self, model: nn.Module, inputs: Batch, return_outputs: bool = False, num_items_in_batch: Tensor | None = None
    ) -> Any:
        self.model.prefixes = self.prefixes
        # Evaluation, which asks for outputs, compares all values.
        rivals = len(self.values) - 1
        if not return_outputs:
            rivals = min(rivals, self.args.max_rivals) if self.objective.needs_rivals else 0
        ids = self._with_rivals(inputs, rivals)
        if self.general is not None:
            ids = torch.cat([ids, torch.full_like(ids[:1], self.general)])
        rows = {name: inputs[name].repeat(len(ids), 1) for name in ("input_ids", "attention_mask", "labels")}
        output = model(**rows, prefix_ids=ids.flatten(), token_loss=self.objective.token_loss)
        losses, scored = output.token_losses.unflatten(0, ids.shape), _scored(inputs)
        total = self.objective.specific(losses[: rivals + 1], scored, inputs["prefix_ids"] == NEUTRAL)
        if self.general is not None:
            total = (total + self.objective.general(losses[-1], scored)) / 2
        if not total.isfinite():
            raise FloatingPointError(
                f"The loss is {total.item()} at step {self.state.global_step}, so training stops without saving. "
                "Lower the learning rate, or turn off mixed precision."
            )
        count = self.objective.count(scored) if num_items_in_batch is None else num_items_in_batch
        loss = total / count.clamp(min=1e-3)  # one-token texts have nothing to score
        if not return_outputs:
            return loss
        likelihoods = -losses[: rivals + 1].sum(-1)
        return loss, torch.zeros_like(likelihoods).scatter(0, ids[: rivals + 1], likelihoods).T

    def prediction_step(self, model: nn.Module, inputs: Batch, prediction_loss_only: bool, **_: Any) -> tuple[Any, ...]:
        """The predictions are each text's log-likelihood under each value, and the labels are the true values."""
        inputs = self._prepare_inputs(inputs)
        with torch.no_grad(), self.accelerator.autocast():
            loss, likelihoods = self.compute_loss(model, inputs, return_outputs=True)
        return (loss, None, None) if prediction_loss_only else (loss, likelihoods, inputs["prefix_ids"])

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        dataset = self.eval_dataset[dataset] if isinstance(dataset, str) else dataset
        return super().get_eval_dataloader(self._examples(dataset))

    def get_test_dataloader(self, test_dataset: Dataset | Examples) -> Any:
        return super().get_test_dataloader(self._examples(test_dataset))

    def push_to_hub(
        self, commit_message: str = "End of training", token: str | None = None, **kwargs: Any
    ) -> CommitInfo | None:
        """Save the pack and upload it, without the checkpoints and pickles that lie beside it."""
        self.save_model(_internal_call=True)
        return self._push(self.args.output_dir, commit_message, token, kwargs.get("revision"), kwargs.get("private"))

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if self.args.hub_strategy != "end":
            self._push(checkpoint_folder, f"Training in progress, step {self.state.global_step}")

    def _push(
        self,
        folder: str,
        message: str,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
    ) -> CommitInfo | None:
        args = self.args
        if not self.is_world_process_zero():
            return None
        repo_id = args.hub_model_id or Path(args.output_dir).resolve().name
        private = args.hub_private_repo if private is None else private
        return storage.push(folder, repo_id, private, token or args.hub_token, revision or args.hub_revision, message)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """A checkpoint gets all that resuming needs; any other folder gets just the pack."""
        if _internal_call and output_dir is not None:
            super().save_model(output_dir, _internal_call)
        elif self.args.should_save:
            self.model.save_pretrained(output_dir or self.args.output_dir)
        if self.args.push_to_hub and not _internal_call:
            self._push(output_dir or self.args.output_dir, "Model save")

    def _get_train_sampler(self, train_dataset: Examples | None = None) -> Any:
        if self.args.train_sampling_strategy != "group_by_length":
            return super()._get_train_sampler(train_dataset)
        size = self.args.train_batch_size * self.args.gradient_accumulation_steps * self.args.world_size
        return SimilarLengths(self.train_dataset.lengths, size, self.args.data_seed or self.args.seed)

    def _get_eval_sampler(self, eval_dataset: Examples) -> Any:
        return torch.utils.data.SequentialSampler(eval_dataset)

    def _examples(self, dataset: Dataset | Examples) -> Examples:
        return dataset if isinstance(dataset, Examples) else Examples.of(dataset, *self.columns)

    def _with_rivals(self, inputs: Batch, rivals: int) -> Tensor:
        """[1 + rivals, B] prefix ids. The choice depends on the text alone, not on batches or processes."""
        others, own = len(self.values) - 1, inputs["prefix_ids"].clamp(min=0)
        first = (inputs["input_ids"] * inputs["attention_mask"]).sum(1)
        turn = first + torch.arange(rivals, device=own.device)[:, None]
        return torch.cat([own[None], (own + 1 + turn % others) % len(self.values)])


def last_checkpoint(folder: str | Path) -> str | None:
    """The newest checkpoint that was written to its end."""
    states = [
        state
        for state in Path(folder).glob(f"checkpoint-*/{TRAINER_STATE_NAME}")
        if state.read_bytes().endswith(b"}\n")
    ]
    return max((str(state.parent) for state in states), key=lambda name: int(name.rpartition("-")[2]), default=None)


def _scored(batch: Batch) -> Tensor:
    return batch["labels"][:, 1:] != -100


def _accuracy(prediction: EvalPrediction) -> dict[str, float]:
    return {"accuracy": float((prediction.predictions.argmax(-1) == prediction.label_ids).mean())}


def _as_prefix_arguments(args: TrainingArguments | None) -> PrefixTrainingArguments:
    if args is None or isinstance(args, PrefixTrainingArguments):
        return copy(args) or PrefixTrainingArguments()
    return PrefixTrainingArguments(**{field.name: getattr(args, field.name) for field in fields(args) if field.init})
