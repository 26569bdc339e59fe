"""What lies behind an output or a verdict, in words, from the rows and measures that it read."""

import os
from collections.abc import Sequence

from dcapm.methods.registry import method_fact
from dcapm.options import read_conf
from dcapm.report.parts import Cell
from dcapm.study.results import Source
from dcapm.study.runs import Run
from dcapm.study.tables import title_of

PAPER_SAMPLES = read_conf("config")["samples"]["paper"]
MANY_UNSCORED = 0.05  # a verdict names a method that leaves this share of its samples out
# Of the public datasets' whole splits. For Flowers, a tenth of Kaggle's 4,317 photos.
FULL_SIZES = {"imagenet": 50_000, "flowers": 431, "oxford_pet": 3669, "imdb": 25_000}
FULL_SIZES |= {"coco": 5000, "waterbirds": 5794}


def network(run: Run) -> str:
    given = dict(run.settings)
    named = str(given.get("model.checkpoint") or given.get("model.factory") or "")
    return os.path.basename(named) if os.path.isabs(named) else named or title_of(run["model"])


def network_cell(run: Run) -> Cell:
    return Cell(network(run), f"for {title_of(run.stands_for)}" if run.stands_for else "")


def is_subset(source: Source) -> bool:
    return source.dataset_size < FULL_SIZES.get(source.run["dataset"], 0)


def setting(sources: Sequence[Source]) -> str:
    """Data, network, n and hardware, with every departure from the paper."""
    groups: dict[str, list[Source]] = {}
    for source in sources:
        groups.setdefault(_setup(source), []).append(source)
    sentences = [f"{setup}; {_samples(group)}." for setup, group in groups.items()]
    sentences += [note for source in sources for note in source.notes]
    sentences += [f"{caveat}." for caveat in unverified(sources)]
    if hardware := sorted({source.hardware for source in sources}):
        sentences.append(f"Run on: {'; '.join(hardware)}.")
    return " ".join(dict.fromkeys(sentences))


def caveats(sources: Sequence[Source]) -> str:
    """What a verdict must not be quoted without."""
    standing = [s.run for s in sources if s.run.stands_for]
    found = [f"{network(run)} stands in for {title_of(run.stands_for)}" for run in standing]
    found += [f"subset of {title_of(s.run['dataset'])}" for s in sources if is_subset(s)]
    return "; ".join(dict.fromkeys([*found, *unverified(sources), *_selective(sources)]))


def _selective(sources: Sequence[Source]) -> list[str]:
    """A method that has no score for its hard samples looks better than it is."""
    shares: dict[str, float] = {}
    for source in sources:
        method = title_of(source.run["method"])
        shares[method] = max(shares.get(method, 0), source.unscored / source.n)
    return [
        f"{method} lacks a score for up to {share:.0%} of the samples, which are left out"
        for method, share in shares.items()
        if share >= MANY_UNSCORED
    ]


def _setup(source: Source) -> str:
    run, training = source.run, source.training
    text = title_of(run["dataset"])
    if is_subset(source):
        text += f" (a subset: {source.dataset_size:,} samples to draw from, not "
        text += f"{FULL_SIZES[run['dataset']]:,})"
    text += f" with {network(run)}"
    if run.stands_for:
        text += f" in place of {title_of(run.stands_for)}"
    if training:
        trained = "only its head trained" if training["recipe"]["layers"] == "head" else "trained"
        text += f", {trained} on {training['examples']:,} samples"
        text += f" (accuracy {training['accuracy']:.3f})"
    return text + ", in mixed precision" * (dict(run.settings).get("precision") == "mixed")


def _samples(sources: Sequence[Source]) -> str:
    low, high = min(s.n for s in sources), max(s.n for s in sources)
    free = any("samples" not in dict(s.run.settings) and s.n < PAPER_SAMPLES for s in sources)
    count = f"n={low}" if low == high else f"n={low} to {high}"
    return count + (f" (the paper's protocol has {PAPER_SAMPLES})" if free else "")


def unverified(sources: Sequence[Source]) -> list[str]:
    found = {m: method_fact(m, "CAVEAT") for m in sorted({s.run["method"] for s in sources})}
    return [f"{title_of(method)} is {caveat}" for method, caveat in found.items() if caveat]
