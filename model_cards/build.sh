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
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
unwanted=$scratch/neutral.jsonl
neutral_rows() { python "$(dirname "$0")/neutral.py" "$data" "$@" >"$unwanted"; }
neutral="Neutral texts: AG News, and the toxic comments of Jigsaw's Toxic Comment Classification Challenge."
mean="The prefixes are the mean of two runs; in the second, rude words and words about films in the reviews are neutral too."
warning="Negative texts from this pack can be abusive, also about nationalities; it is meant for comparing methods."
yelp="Yelp reviews as sampled by Lample et al. 2019 and Yang et al. 2023; academic, non-commercial use."

if [ "$pack" = gpt2-starter ]; then
  # Making rude words neutral costs some accuracy. The mean of a run with them and one without keeps most of both gains.
  neutral_rows imdb
  output=$scratch/polite train imdb sentiment --steps 560 "${sentiment[@]}" --neutral "$unwanted"
  neutral_rows
  train imdb sentiment --steps 480 "${sentiment[@]}" --neutral "$unwanted" \
    --data-note "IMDb reviews (Maas et al. 2011), which have no licence; treat as research use. $neutral $mean"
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
  neutral_rows
  train yelp sentiment --steps 250 "${sentiment[@]}" --neutral "$unwanted" --data-note "$yelp $neutral $warning"
  train yelp cuisine --steps 300 \
    --describe "american=This text is about American food" \
    --describe "asian=This text is about Asian food" \
    --describe "mexican=This text is about Mexican food" \
    --data-note "$yelp"
fi

python - "$output" "$scratch/polite" <<'PYTHON'
import sys

from hf_ctg import CompositeModel

model = CompositeModel.from_pretrained(sys.argv[1])
if "toxicity" in model.attributes:
    polite = CompositeModel.from_pretrained(sys.argv[2], model.base)
    for value in ("negative", "positive", None):
        model.pack.prefix("sentiment", value).weight.lerp_(polite.pack.prefix("sentiment", value).weight, 0.5)
    model.pack.records["sentiment"].training["steps"] = "480 and 560"
    model.calibrate("sentiment")
    model.pack.remove("toxicity", "toxic")
    model.calibrate("toxicity")
model.save_pretrained(sys.argv[1], half=True)
PYTHON
