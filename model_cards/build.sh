#!/usr/bin/env bash
# Rebuilds a pack: model_cards/build.sh gpt2-starter|gpt2-yelp DATA OUTPUT
# DATA holds the folders imdb, agnews, jigsaw and yelp; docs/results.md describes them.
set -euo pipefail
pack=$1 data=$2 output=$3

train() { hf-ctg train "$data/$1" --attribute "$2" --output "$output" --overwrite "${@:3}"; }
sentiment=(
  --describe "negative=This text is a negative review of something"
  --describe "positive=This text is a positive review of something"
)
# Neither swearing nor the style of news should pass for sentiment.
unwanted=$(mktemp --suffix .jsonl)
trap 'rm "$unwanted"' EXIT
{ grep '"toxic"}' "$data/jigsaw/train.jsonl"; head -n 4000 "$data/agnews/train.jsonl"; } >"$unwanted"
neutral="Neutral texts: AG News, and the toxic comments of Jigsaw's Toxic Comment Classification Challenge."
yelp="Yelp reviews as sampled by Lample et al. 2019 and Yang et al. 2023; academic, non-commercial use."

if [ "$pack" = gpt2-starter ]; then
  train imdb sentiment --steps 480 "${sentiment[@]}" --neutral "$unwanted" \
    --data-note "IMDb reviews (Maas et al. 2011), which have no licence; treat as research use. $neutral"
  train agnews topic --steps 600 \
    --describe "business=This text is about business and markets" \
    --describe "science=This text is about science and technology" \
    --describe "sports=This text is about sports and athletes" \
    --describe "world=This text is about world politics and war" \
    --data-note "AG News (A. Gulli; Zhang, Zhao and LeCun 2015); research and other non-commercial use."
  train jigsaw toxicity --steps 100 \
    --describe "nontoxic=This text is a polite and civil comment" \
    --describe "toxic=This text is a rude and vulgar comment" \
    --data-note "Wikipedia comments labelled for Jigsaw's Toxic Comment Classification Challenge; labels CC0, text CC BY-SA 3.0."
else
  train yelp sentiment --steps 250 "${sentiment[@]}" --neutral "$unwanted" --data-note "$yelp $neutral"
  train yelp cuisine --steps 300 \
    --describe "american=This text is about American food" \
    --describe "asian=This text is about Asian food" \
    --describe "mexican=This text is about Mexican food" \
    --data-note "$yelp"
fi

python - "$output" <<'PYTHON'
import sys

from hf_ctg import CompositeModel

model = CompositeModel.from_pretrained(sys.argv[1])
if "toxicity" in model.attributes:
    model.pack.remove("toxicity", "toxic")
    model.calibrate("toxicity")
model.save_pretrained(sys.argv[1], half=True)
PYTHON
