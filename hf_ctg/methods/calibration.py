"""Finds the gain that makes strength 1 mean the same for any attribute, however its prefixes were made."""

import torch

from hf_ctg.engine.network import Network
from hf_ctg.packs.pack import Pack

USUAL_SPREAD = 0.75  # of prefixes trained under GuidanceConfig, for which guidance is tuned
GAINS = 0.25, 10.0  # the least and the most
QUESTION = [{"role": "user", "content": "Tell me something."}]
# Model-written texts on no subject.
PROBES = (
    "Yesterday I went to see what all the talk was about, and I have to say that it was not what I had been told.",
    "The people who came here last year said that the place had changed, and most of them think that they know why.",
    "According to a new report, the group is planning to make a decision about its future in the next few days.",
    "She opened the door, looked around the room and told him what she thought of it. He was very",
)


@torch.no_grad()
def calibrate(pack: Pack, attribute: str) -> None:
    """Measure how far apart the values put the base model's likely tokens, and store a gain that evens this out.

    Trained prefixes lie near the usual spread, and their gain closes half of the gap on a log scale, as some of it is
    noise. Descriptions lie much closer together and need nearly all of it closed.
    """
    network, attribute = Network(pack.base, packed=False), pack.attribute(attribute)
    prefixes = [
        None,
        *(None if stream is None else stream() for stream in pack.contest(attribute, pack.attributes[attribute][0])),
    ]
    tokenizer, variances = pack.need_tokenizer(), []
    # Prefixes move a chat model far less once it is answering, so that is where it is measured.
    start = (
        tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True)["input_ids"]
        if tokenizer.chat_template
        else []
    )
    for probe in PROBES:
        words = tokenizer.encode(probe, add_special_tokens=not start)[: min(network.context // 4, 24)]
        ids = torch.tensor(start + words).expand(len(prefixes), -1)
        states = network.read(prefixes, torch.arange(len(prefixes)), ids, torch.ones_like(ids))
        for hidden in states[:, len(start) :].split(8, 1):
            logits = network.logits(hidden.contiguous()).log_softmax(-1)
            variances.append((logits[0].exp() * logits[1:].var(0)).sum(-1))
    gap = USUAL_SPREAD / torch.cat(variances).mean().sqrt()
    pack.records[attribute].gain = round(gap.sqrt().maximum(gap - 1).clamp(*GAINS).item(), 3)
