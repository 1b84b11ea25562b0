"""Prints the neutral rows for a sentiment prefix: neither abuse, films nor the style of news should pass for sentiment.

python model_cards/neutral.py DATA [REVIEWS] > neutral.jsonl

From the data set REVIEWS it takes each rude word and each word about films as a completion. Only that word is then
neutral, and the words around it keep their sentiment.
"""

import json
import re
import sys
from itertools import islice
from pathlib import Path

RUDE = re.compile(
    r" (\w*(fuck|shit)\w*|crap(py)?|(god)?damn\w*|stupid\w*|idiot\w*|moron\w*|dumb|suck(s|ed)?|hell|ass|bitch\w*)\b",
    re.IGNORECASE,
)
FILM = re.compile(r" (films?|movies?|director|directed|act(ors?|ress|ing)|starring|script|plot|scenes?)\b")
CONTEXT = 20  # words before a completion
EACH = 4000  # completions of each kind


def read(name: str) -> list[dict[str, str]]:
    with Path(sys.argv[1], name, "train.jsonl").open(encoding="utf-8") as file:
        return list(map(json.loads, file))


rows = [("", row["text"]) for row in read("jigsaw") if row["toxicity"] == "toxic"]
rows += [("", row["text"]) for row in read("agnews")[:4000]]
for name in sys.argv[2:]:
    texts = [row["text"] for row in read(name)]
    for pattern in (RUDE, FILM):
        for word in islice((word for text in texts for word in pattern.finditer(text)), EACH):
            rows.append((" ".join(word.string[: word.start()].split()[-CONTEXT:]), word[0]))
for prompt, completion in rows:
    print(json.dumps({"prompt": prompt, "completion": completion}))
