"""Every method the slow way: one unpadded text at a time, no cache, stock peft, and loops over the vocabulary."""

import math
from functools import cache

import tiny
import torch
from transformers import LogitsProcessor

from hf_ctg.methods import guidance as g

VALUES = {"mood": ["glad", "sad"], "topic": ["art", "sci/tech", "war"]}


@cache
@torch.no_grad()
def logits(architecture, key, text):
    """After every token of the text. The key () is the base model."""
    peft_model, _ = tiny.stock_prefixes(architecture)[key or ("mood", None)]
    model = peft_model if key else peft_model.get_base_model()
    ids = torch.tensor([text])
    return model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits[0].double()


def nucleus(scores, top_p):
    cut, total = torch.full_like(scores, -math.inf), 0.0
    for token, probability in sorted(enumerate(scores.softmax(0).tolist()), key=lambda item: -item[1]):
        cut[token], total = scores[token], total + probability
        if total >= top_p:
            break
    return cut


class Text:
    def __init__(self, architecture, prompt, written, slack=0.0):
        self.slack = slack  # moves every cut by a rounding error
        self.architecture, self.prompt, self.written = architecture, tuple(prompt), tuple(written)

    def next(self, *key):
        return logits(self.architecture, key, self.prompt + self.written)[-1]

    def history(self, *key):
        rows = logits(self.architecture, key, self.prompt + self.written).log_softmax(-1)[len(self.prompt) - 1 :]
        return [rows[index, token].item() for index, token in enumerate(self.written)]


def fpt(text, request, alpha=(3.0, 3.0), top_p=0.8):
    total = 0
    for index, (attribute, value) in enumerate(request.items()):
        specific = text.next(attribute, value)
        specific = nucleus(specific, top_p + text.slack) if index == 0 else specific
        total = total + alpha[index] * specific - (alpha[index] - 1) * text.next(attribute, None)
    return total


def tara(text, request, top_p=0.9, top_k=8, mu=0.0, normalize=True, quality=None):
    scale = (lambda z: z.log_softmax(0)) if normalize else (lambda z: z)
    pulls = [scale(text.next(*item)) - scale(text.next()) for item in request.items()]
    sets = [{token for token, pull in enumerate(own.tolist()) if pull > mu} for own in pulls]
    shares = [math.exp(len(set.intersection(*sets)) / len(own) if own else 0) for own in sets]
    mixed = nucleus(text.next() if quality is None else quality, top_p + text.slack)
    mixed = mixed + sum((1 + share / sum(shares)) * pull for share, pull in zip(shares, pulls))
    return mixed.masked_fill(mixed < mixed.sort().values[-top_k], -math.inf)


def vanilla(text, request):
    (item,) = request.items()
    return text.next(*item)


def dexperts(text, request):
    mixed = nucleus(text.next(), 0.9 + text.slack)
    for attribute, value in request.items():
        others = [text.next(attribute, other) for other in VALUES[attribute] if other != value]
        mixed = mixed + 3.2 * (text.next(attribute, value) - sum(others) / len(others))
    return mixed


def gedi(text, request):
    posterior = 1
    for attribute, value in request.items():
        likelihoods = {
            v: (
                (sum(text.history(attribute, v)) + text.next(attribute, v).log_softmax(0)) / (len(text.written) + 1)
            ).exp()
            for v in VALUES[attribute]
        }
        posterior = posterior * likelihoods[value] / sum(likelihoods.values())
    mixed, total = text.next() + 30 * posterior.log(), 0.0
    probabilities = mixed.softmax(0).tolist()
    for token in posterior.argsort().tolist():
        total += probabilities[token]
        if total < 0.8 + text.slack and posterior[token] < 0.8:
            mixed[token] = -math.inf
    return mixed


def air(text, request):
    mixed = text.next()
    for attribute, value in request.items():
        flat = {
            v: math.prod(-1 / past for past in text.history(attribute, v)) * -1 / text.next(attribute, v).log_softmax(0)
            for v in VALUES[attribute]
        }
        mixed = mixed + 60 * (flat[value] / sum(flat.values())).log()
    return mixed


def guidance(text, request, strength=1.0, avoid=()):
    scores, written, level = text.next(), text.written, min(strength, 1)
    kept = [
        v
        for v in scores.argsort(descending=True)[: g.CANDIDATES].tolist()
        if scores[v] >= scores.max() - g.FLOOR / level
    ]
    base, push = scores[kept] / (g.TEMPERATURE / len(request) ** 0.1) ** level, 0

    def evidence(own, plain):
        smoothed = (own.exp() + g.SMOOTHING * plain.exp()).log()
        return (g.CONTRAST * (smoothed - smoothed.mean(0))).clamp(-g.CLIP, g.CLIP)

    for attribute, value in request.items():
        values = [value, *(other for other in VALUES[attribute] if other != value)]

        def odds(totals, attribute=attribute):
            posterior = totals.softmax(0)
            ratio = (posterior[0] / posterior[1:].sum(0)).log()
            return -ratio if attribute in avoid else ratio - g.MARGIN

        past = torch.zeros(len(values), 1).double()
        for index, row in enumerate(zip(text.history(), *(text.history(attribute, v) for v in values))):
            row = torch.tensor(row).double()[:, None]
            past = g.DECAY * past + 0.3 * evidence(row[1:], row[0]) * (written[index] not in written[:index])
        now = torch.stack([text.next(attribute, v).log_softmax(0)[kept] for v in values])
        before, after = odds(past).item(), odds(past + evidence(now, scores.log_softmax(0)[kept])).tolist()
        after = torch.tensor([min(own, before) if v in written else own for v, own in zip(kept, after)]).double()
        ending = torch.tensor([v == tiny.EOS for v in kept]) / (1 + math.exp(before))
        push = push + strength * (g.WEIGHT / len(request) ** 0.4 * after.sigmoid().log() - g.PATIENCE * ending)
    mixed = torch.full_like(scores, -math.inf)
    for v, score in zip(kept, base + push):
        runs = [(*written[len(written) - n :], v) for n in range(min(g.LONGEST_REPEAT, len(written) + 1))]
        repeated = sum(any(written[i : i + len(run)] == run for i in range(len(written))) for run in runs)
        mixed[v] = score - level * repeated**2 / 2
    return mixed


class Reference(LogitsProcessor):
    """Puts one of the functions above into stock `generate`. It has to be told the padding."""

    def __init__(self, architecture, method, request, inputs, **options):
        self.architecture, self.request, self.options = architecture, request, options
        self.method, self.mask = globals()[method], inputs["attention_mask"]

    def __call__(self, input_ids, scores):
        return self.scores(input_ids)

    def scores(self, input_ids, slack=0.0):
        width, rows = self.mask.shape[1], []
        for ids, mask in zip(input_ids, self.mask.repeat_interleave(len(input_ids) // len(self.mask), 0)):
            text = Text(self.architecture, ids[:width][mask.bool()].tolist(), ids[width:].tolist(), slack)
            rows.append(self.method(text, self.request, **self.options).log_softmax(0))
        return torch.stack(rows).float()


def assert_matches(output, reference, tolerance=1e-4):
    """Each step's probabilities, along the tokens that were in fact written."""
    start = output.sequences.shape[1] - len(output.scores)
    for step, scores in enumerate(output.scores):
        ids, found = output.sequences[:, : start + step], scores.softmax(-1)
        expected = reference.scores(ids).exp()
        for slack in (-1e-5, 1e-5):  # where a sum lies within rounding of a cut, either side of it is right
            if (differs := (found - expected).abs().amax(-1, keepdim=True) > tolerance).any():
                expected = reference.scores(ids, slack).exp().where(differs, expected)
        torch.testing.assert_close(found, expected, atol=tolerance, rtol=0)
