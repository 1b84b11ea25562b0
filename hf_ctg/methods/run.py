"""The state of one controlled `generate` call, shared by the fused route and the plain one."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hf_ctg.engine.network import Network
from hf_ctg.engine.streams import Streams
from hf_ctg.methods.call import Call
from hf_ctg.methods.group import Group
from hf_ctg.methods.step import Method, Step
from hf_ctg.packs.pack import Pack

RESERVE = 1e4  # how far below the others a token in reserve scores


def room_after(pack: Pack, methods: Sequence[Method], prompt: int, new_tokens: int) -> int:
    """How many tokens fit after a prompt of that length; an error if they are fewer than `new_tokens`."""
    context = pack.base.config.get_text_config().max_position_embeddings
    prefix = max((len(stream.weight) for method in methods for stream in method.streams if stream), default=0)
    room = context - prefix - prompt + 1  # the last token written is never read
    limit = f"the model's context of {context} tokens less a prefix of {prefix}"
    if room < 1:
        raise ValueError(f"A prompt of {prompt} tokens is too long for {limit}. Shorten it.")
    if new_tokens > room:
        raise ValueError(
            f"After a prompt of {prompt} tokens, {limit} has room for {room} new tokens. "
            f"Set max_new_tokens to {room} or less, or shorten the prompt."
        )
    return room


class Run:
    """Follows `input_ids` wherever the search takes them: on by a token, to other beams, or back after a draft."""

    def __init__(self, pack: Pack, methods: Sequence[Method], call: Call, fused: bool = False) -> None:
        self.call, self.network = call, Network(pack.base, packed=call.compile_options is None)
        self.tokens = call.prompt.to(self.network.device)
        self.rows = torch.arange(len(self.tokens), device=self.tokens.device)
        self.groups = self._group(methods, fused)

        prefixes = list(dict.fromkeys(stream for group in self.groups for stream in group.streams))
        new_tokens = call.max_length - self.tokens.shape[1] if call.max_length else 1
        self.room = room_after(pack, methods, int(call.mask.sum(1).max()), new_tokens)
        lanes = [(prefixes.index(stream), group.rows) for group in self.groups for stream in group.streams]
        self.lane_rows = torch.cat([rows for _, rows in lanes])
        choice = torch.cat([torch.full_like(rows, index) for index, rows in lanes])
        mask = call.mask.to(self.tokens.device)
        weights = [None if prefix is None else prefix().detach() for prefix in prefixes]
        self.streams = Streams(self.network, weights, choice, self.tokens[self.lane_rows], mask[self.lane_rows])
        if call.compile_options is not None:
            self.streams.compile(new_tokens, call.compile_options)
        self._read_logits()

    def base_logits(self, input_ids: Tensor) -> Tensor:
        """What the base model would return, or zeros where nothing depends on it."""
        self._follow(input_ids)
        logits = [torch.zeros_like(g.logits[0]) if g.base_logits is None else g.base_logits for g in self.groups]
        return self._gather(logits)

    def steps(self, input_ids: Tensor, scores: Tensor) -> list[Step]:
        """Each group's view of the next token, over the vocabulary that both models have."""
        self._follow(input_ids)
        steps = []
        for group in self.groups:
            width = min(scores.shape[-1], group.logits.shape[-1])
            own = scores.to(self.rows.device, torch.float32)[group.rows if len(self.groups) > 1 else ..., :width]
            if not group.method.uses_scores:
                base = group.base_logits if self.call.edits_scores else None
                own = own.where(own.isinf(), 0) if base is None else own - base[:, :width]
            written = self.tokens[group.rows, self.call.prompt.shape[1] :]
            steps.append(Step(group.logits[..., :width], own, group.history, written))
        return steps

    def scores(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """Log-probabilities, because beam search compares scores across rows."""
        mixed = self._gather(list(map(self._mix, self.groups, self.steps(input_ids, scores))))
        if padding := scores.shape[-1] - mixed.shape[-1]:
            mixed = torch.nn.functional.pad(mixed, (0, padding), value=-torch.inf)
        # A beam whose every token is banned has no distribution, and stays impossible.
        return mixed.log_softmax(-1).nan_to_num_(-torch.inf, neginf=-torch.inf).to(scores.device)

    def _mix(self, group: Group, step: Step) -> Tensor:
        mixed = group.method.mix(step)
        if not self.call.may_ban_later:
            return mixed
        # A later ban could take every token that the method kept, so the rest stay in reserve, at probability 0.
        reserve = (step.scores if group.method.uses_scores else step.scores + step.logits[0]).log_softmax(-1)
        return mixed.log_softmax(-1).where(mixed.isfinite(), reserve - RESERVE)

    def _group(self, methods: Sequence[Method], fused: bool) -> list[Group]:
        prompts = len(self.rows) // self.call.copies
        if len(methods) not in (1, prompts):
            raise ValueError(f"There are {len(methods)} requests for {prompts} prompts. Give one, or one per prompt.")
        distinct = list(dict.fromkeys(methods))
        owners = self.rows.new_tensor([distinct.index(method) for method in methods])
        owners = owners.repeat_interleave(len(self.rows) // len(methods))
        return [
            Group(method, self.rows[owners == index], self._wants_base(method, fused))
            for index, method in enumerate(distinct)
        ]

    def _wants_base(self, method: Method, fused: bool) -> bool:
        if method.uses_scores:  # on the plain route, `generate` computes them itself
            return fused or not method.streams
        return self.call.edits_scores or (fused and self.call.returns_logits)

    def _gather(self, parts: list[Tensor]) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        return torch.cat(parts)[torch.cat([group.rows for group in self.groups]).argsort()]

    def _follow(self, input_ids: Tensor) -> None:
        tokens, known = input_ids.to(self.rows.device), self.tokens.shape[1]
        if tokens.shape[1] - self.call.prompt.shape[1] >= self.room:
            raise ValueError(f"The text has filled the model's context of {self.network.context} tokens. Stop sooner.")
        parents = self.rows
        if not self.call.only_appends and not torch.equal(tokens[:, :known], self.tokens):
            parents, shared = self._parents(tokens)
            if not torch.equal(parents, self.rows):
                lanes = torch.arange(len(self.lane_rows), device=parents.device)
                self.streams.select(lanes + parents[self.lane_rows] - self.lane_rows)
            if shared < known:
                # One token more is fed again, to get back the logits that the next one is scored by.
                self.streams.rewind(known - shared + 1)
                self._feed(tokens[:, shared - 1])
                for group in self.groups:
                    group.history = group.history[..., : shared - self.call.prompt.shape[1]]
            known = shared
        for token in tokens[:, known:].T:
            for group in self.groups:
                group.record(token, parents)
            self._feed(token)
            parents = self.rows
        self.tokens = tokens.clone()  # beam search overwrites its own

    def _parents(self, tokens: Tensor) -> tuple[Tensor, int]:
        """For each row, the known row of the same prompt that starts most like it; and how far they all agree."""
        length, copies = min(tokens.shape[1], self.tokens.shape[1]), self.call.copies
        new, old = (rows[:, :length].reshape(-1, copies, length) for rows in (tokens, self.tokens))
        shared, best = (new[:, :, None] == old[:, None]).cumprod(-1).sum(-1).max(-1)
        return self.rows - self.rows % copies + best.flatten(), int(shared.min())

    def _feed(self, tokens: Tensor) -> None:
        self.streams.feed(tokens[self.lane_rows])
        self._read_logits()

    def _read_logits(self) -> None:
        lanes = [len(group.streams) * len(group.rows) for group in self.groups]
        # Where the output layer is linear, blending first saves rows; but float16 cannot hold a strong blend.
        if self.network.softcap is None and self.streams.hidden.dtype != torch.float16:
            hidden = [group.blend(part) for group, part in zip(self.groups, self.streams.hidden.split(lanes))]
            parts = list(self.network.logits(torch.cat(hidden)).split([len(part) for part in hidden]))
        else:
            logits = self.network.logits(self.streams.hidden).split(lanes)
            parts = [group.blend(part) for group, part in zip(self.groups, logits)]
        for group, part in zip(self.groups, parts):
            group.receive(part)
