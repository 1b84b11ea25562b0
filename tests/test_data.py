"""Files as people save them."""

import csv
import io
import json

import pytest
from datasets import ClassLabel, Dataset

from hf_ctg.data import loading
from hf_ctg.data.examples import Examples
from hf_ctg.data.loading import load_table

ROWS = [(f'Très "bien", or; not\nnumber {i}', label) for i in range(4) for label in ("good", "NA")]


def table(rows=ROWS, header=("text", "mood"), **dialect):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return text.getvalue()


def read(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    examples = Examples.of(load_table(path, "mood"), "mood")
    examples.check_counts()
    return examples


def pairs(examples):
    return [(examples[i]["text"], examples[i]["label"]) for i in range(len(examples))]


@pytest.mark.parametrize(
    ("name", "content"),
    {
        "clean": ("a.csv", table()),
        "byte-order mark": ("a [1].CSV", "\ufeff" + table()),
        "semicolons": ("a.csv", table(delimiter=";")),
        "tabs": ("a.tsv", table(delimiter="\t")),
        "CRLF": ("a.csv", table(lineterminator="\r\n")),
        "title": ("a.csv", "Reviews, by mood of writer\n\n" + table(delimiter=";")),
        "separator hint": ("a.csv", "sep=;\n" + table(delimiter=";")),
        "case and spaces": (
            "a.csv",
            table([*ROWS[:2], *((t, f" {m.swapcase()} ") for t, m in ROWS[2:])], (" Text", "MOOD ")),
        ),
        "other columns": (
            "a.csv",
            table([(i, m, t, "") for i, (t, m) in enumerate(ROWS)], ("id", "mood", "review", "")),
        ),
        "joined": ("a.csv", table(ROWS[:3]) + table(ROWS[3:])),
        "JSON Lines": ("a.jsonl", "\ufeff" + "\r\n\r\n".join(json.dumps({"Text": t, "mood": m}) for t, m in ROWS)),
        "JSON Lines as .json": ("a.json", "\n".join(json.dumps({"text": t, "mood": m}) for t, m in ROWS)),
        "JSON": ("a.json", json.dumps([{"text": t, "mood": m} for t, m in ROWS], indent=1)),
    }.values(),
)
def test_every_form_gives_the_same_examples(tmp_path, name, content):
    assert pairs(read(tmp_path, name, content)) == ROWS


def test_empty_rows_are_skipped_and_counted(tmp_path):
    examples = read(tmp_path, "a.csv", table([(), ("", ""), *ROWS, ("  ", "good"), ("no label", " "), ("short",)]))
    assert (pairs(examples), examples.skipped) == (ROWS, 5)


def test_class_label_names_are_used_from_a_folder_or_the_hub(tmp_path, monkeypatch):
    data = Dataset.from_list(
        [{"text": t, "mood": int(m == "NA")} for t, m in ROWS] + [{"text": "unlabelled", "mood": -1}]
    )
    data = data.cast_column("mood", ClassLabel(names=["good", "NA"]))
    data.to_parquet(tmp_path / "train.parquet")
    monkeypatch.setattr(loading, "load_dataset", lambda name, split: {("me/moods", "train"): data}[name, split])
    for source in (tmp_path, "me/moods"):
        assert pairs(Examples.of(load_table(source, "mood"), "mood")) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "text,mood\n", "no rows"),
        ("a.csv", table(header=("text", "moods")), "Unknown column.*Did you mean 'moods'"),
        ("a.jsonl", '{"text": "a"}', "Unknown column.*Choose from: text"),
        ("a.csv", table(header=("Mood", "mood")), "two columns"),
        ("a.csv", table([*ROWS, ("rare", "odd")]), "Too few rows: 'odd' has 1"),
        ("a.csv", table([("a", f"word {i}") for i in range(30)]), "free text"),
        ("a.csv", table([(t, t, m) for t, m in ROWS], ("first", "second", "mood")), "which column"),
        ("a.csv", "text,mood\nfine,good\nwell, then,good\n", "line 3: 3 cells"),
        ("a.tsv", 'text\tmood\n"never closed\tgood\nand "on\tgood\n', "line 2.*quotes"),
        ("a.tsv", 'text\tmood\n"opens\tgood\ncloses"\tbad\n', "line 2.*swallows"),
        ("a.csv", table(header=("messages", "mood")), "Save conversations as"),
        ("a.jsonl", '{"messages": [{"from": "human"}], "mood": "good"}', '"role"'),
        ("a.csv", table().encode("utf-16"), "not UTF-8"),
        ("a.csv", table().encode("cp1252"), "not UTF-8"),
        ("a.csv", b"\0\1\2" * 9, "not UTF-8"),
        ("a.jsonl", '{"text": "a", "mood": "b"}\n{"text": \n', "line 2.*not valid JSON"),
        ("a.jsonl", "[1]", "expected an object"),
        ("a.parquet", "text", "Parquet"),
    ],
)
def test_bad_data_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, name, content)


def test_plain_lines_are_enough_for_texts_that_need_no_label(tmp_path):
    (path := tmp_path / "neutral.txt").write_text("one, two\n\nthree\n")
    assert [text for text in load_table(path, "text", "completion")["text"] if text] == ["one, two", "three"]
