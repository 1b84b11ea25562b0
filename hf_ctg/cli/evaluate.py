"""`hf-ctg evaluate` and `audit`."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hf_ctg.cli import options
from hf_ctg.cli.generate import read_prompts
from hf_ctg.cli.terminal import err, note, table, track

PROMPTS = (
    *("The house", "Yesterday", "Our town", "The letter", "At first"),
    *("The answer", "This year", "The train", "In the end", "The picture"),
)


def evaluate(
    texts: Annotated[
        list[Path] | None, Argument(help="Files of texts to score. Without any, the pack writes some.")
    ] = None,
    pack: options.Pack = options.STARTER,
    revision: options.Revision = None,
    model: options.Model = None,
    attribute: Annotated[
        list[str] | None, Option(help="Try all its values. Repeat it to try all combinations.")
    ] = None,
    wanted: options.Set = None,
    method: options.Method = "guidance",
    strength: Annotated[list[float] | None, Option(help="Repeat it to compare strengths.")] = None,
    judge: options.Judges = None,
    implicit: Annotated[list[str] | None, Option(metavar=options.PAIR, help="Also measure FPT's bias for it.")] = None,
    scorer: Annotated[str, Option(help="The language model that gives the perplexity.")] = "HuggingFaceTB/SmolLM2-135M",
    prompts: Annotated[Path | None, Option(help="A file of prompts, instead of ten built-in ones.")] = None,
    samples: Annotated[int, Option(min=1, help="Texts per prompt and request.")] = 5,
    max_new_tokens: options.NewTokens = 50,
    seed: options.Seed = 0,
    chat: options.Chat = None,
    output: Annotated[Path, Option(help="A folder for the texts, results.json and plot.png.")] = Path("evaluation"),
    card: Annotated[bool, Option("--card", help="Write the results into the pack's model card.")] = False,
) -> None:
    """Measure accuracy, fluency and diversity, of a pack or of any texts. An interrupted run resumes."""
    fixed, biases = options.pairs(wanted, "--set"), options.pairs(implicit, "--implicit")
    if card and (texts or not Path(pack).is_dir()):
        raise ValueError("--card needs a pack in a folder, given with --pack, and no files of texts.")
    with err.status("Loading the judges"):
        options.quiet()
        from hf_ctg.evaluation import report, sampling
        from hf_ctg.evaluation.judges import load_judges
        from hf_ctg.evaluation.plot import plot
        from hf_ctg.methods.catalog import make_processor
        from hf_ctg.process import this_process

    sets = {str(path): report.read_texts(path, fixed) for path in texts or ()}
    requests = [row["attributes"] for rows in sets.values() for row in rows]
    if not texts:
        composite = options.load_model(pack, model, revision)
        if not attribute and not fixed and len(composite.attributes) > 1:
            raise ValueError(f"Name what to evaluate with --attribute: {', '.join(composite.attributes)}.")
        varied = map(composite.pack.attribute, attribute or ([] if fixed else composite.attributes))
        requests = [
            fixed | dict(own) for own in sampling.combinations({name: composite.attributes[name] for name in varied})
        ]
    judges = load_judges([*{name: None for own in requests for name in own}, *biases], options.pairs(judge, "--judge"))
    report.label_indices([*requests, biases], judges)  # fails before the long part
    output.mkdir(parents=True, exist_ok=True)
    if not texts:
        starts = [text for _, text in read_prompts(prompts)] if prompts else PROMPTS
        for level in [*(strength or ())] or [None]:
            name = method if level is None else f"{method} {level:g}"
            processors = [make_processor(method, composite, request, level) for request in requests]
            path, progress = output / f"{name.replace(' ', '-')}.jsonl", partial(track, description=f"Writing: {name}")
            sets[name] = sampling.sample(
                composite,
                processors,
                starts,
                samples,
                path,
                seed or 0,
                progress,
                max_new_tokens=max_new_tokens,
                chat=chat,
            )
    if not this_process().is_main_process:
        return

    results: dict[str, Any] = {
        name: report.score(rows, judges, scorer, biases) for name, rows in track(sets.items(), "Scoring")
    }
    (output / "results.json").write_text(json.dumps(results, indent=1), encoding="utf-8")
    plot({name: {"": result} for name, result in results.items()} if texts else {method: results}, output / "plot.png")
    for name, result in results.items():
        table([name, "value (95% interval)"], (report.summary(result) | report.judge_lines(result)).items())
    if card:
        report.record(composite.pack, results, scorer)
        composite.save_pretrained(pack)
    note(f"The results and a plot are in {output}.")


def audit(
    data: Annotated[str, Argument(help="Labelled texts, as for `hf-ctg train`.")],
    attribute: Annotated[str, Option(help="The column of labels.")],
    text_column: options.TextColumn = None,
    judge: options.Judges = None,
    rows: Annotated[int, Option(min=1, help="Texts to judge.")] = 400,
) -> None:
    """Show which other attributes a data set leans to, since prefixes learn those too."""
    with err.status("Judging"):
        options.quiet()
        from hf_ctg.data.examples import Examples
        from hf_ctg.data.loading import load_table
        from hf_ctg.evaluation import intervals, report
        from hf_ctg.evaluation.judges import DEFAULT_JUDGES, load_judges

        examples, sources = (
            Examples.of(load_table(data, attribute), attribute, text_column),
            options.pairs(judge, "--judge"),
        )
        shares = report.audit(examples, load_judges(list(sources or DEFAULT_JUDGES), sources), rows)
    parts = list(next(iter(shares.values())))
    table(["% of texts", *parts], [(name, *map(intervals.show, own.values())) for name, own in shares.items()])
