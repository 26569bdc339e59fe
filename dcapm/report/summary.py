"""The few lines that end a run."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from dcapm.models.labels import tally
from dcapm.report.sheet import title_of
from dcapm.report.statistics import estimate
from dcapm.run.job import Job
from dcapm.run.runner import Outcome
from dcapm.scores import spread

MOST_NAMED, MOST_LABELS = 20, 10
NO_MAPS = "not kept (keep_maps=false), so there is no sheet or page"


def summary(job: Job, outcome: Outcome, sheet: Path | None = None, page: Path | None = None) -> str:
    config, rows = job.config, outcome.rows
    total = len(job.dataset.items)
    share = f"{len(rows)} of {total} samples"
    if config.samples > total:
        share += f" (samples={config.samples} is more than there are)"
    lines = [
        f"{title_of(job)} ({job.device.type}, {config.precision}): {share}",
        f"  {_counts(row['status'] for row in rows)}; {outcome.reused} stored already",
        *(f"  Note: {note}" for note in job.notes),
        *_labels(job),
        *_accuracy(job, outcome),
    ]
    frame = spread(pd.DataFrame(rows))
    explained = frame[frame["status"] != "failed"]
    if len(explained):
        lines.append(
            f"  Per sample: {explained['steps'].mean():.0f} steps, "
            f"{explained['seconds'].mean():.3g} s. Stops: {_counts(explained['stop_reason'])}"
        )
        reads = (job.items[position].read for position in explained["position"])
        remarks = Counter(map(job.model.encoder.remark, reads))
        lines += [f"  {count} {remark}" for remark, count in remarks.items() if remark]
        first = explained[explained["status"] != "ok"].drop_duplicates("status")
        lines += [f"  {r.sample_id} is {r.status}: {r.note}" for r in first.itertuples() if r.note]
    if len(explained) and job.spec.metrics:
        lines += ["", "  Mean [95% interval]:"]
        for metric in job.spec.metrics:
            found = estimate(explained[metric.name])
            better = {True: " higher is better", False: " lower is better", None: ""}
            lines.append(f"  {metric.name:<22} {found!s:<36}n={found.n:<4}")
            lines[-1] += better[metric.higher_is_better]
            lines += [f"    {line}" for line in _remarks(metric.name, metric.options, frame)]
        if "filler_shift_probability" in explained:
            moved, changed = (explained[f"filler_shift_{n}"] for n in ("probability", "prediction"))
            lines.append(
                f"    New filler moves the probability by {moved.mean():.4f} on average, and "
                f"changes {changed.sum():.0f} of {changed.count()} predictions"
            )
    failed = [row["reason"] for row in rows if row["status"] == "failed"]
    lines += ["", *(f"  FAILED {reason}" for reason in failed[:MOST_NAMED])]
    if len(failed) > MOST_NAMED:
        lines.append(f"  ... and {len(failed) - MOST_NAMED} more: see the column `reason`.")

    folder = Path(config.output_dir)
    places = {
        "Rows": f"{folder / 'rows' / job.run}-*.parquet",
        "Maps": folder / "attributions" if config.keep_maps else NO_MAPS,
        "Sheet": sheet,
        "Page": page,
        "Record": folder / "runs" / f"{outcome.record}.json",
        "Weights": job.model.training.get("checkpoint"),
        "Python": f"dcapm.load_results({config.output_dir!r})",
    }
    return "\n".join(lines + [f"  {name:<8}{place}" for name, place in places.items() if place])


def _counts(values: Iterable[str]) -> str:
    return ", ".join(f"{count} {value}" for value, count in Counter(values).most_common())


def _remarks(name: str, options: Mapping[str, object], frame: pd.DataFrame) -> list[str]:
    reasons = Counter(each.get(name) for each in frame["reasons"])
    remarks = [f"{count} missing: {reason}" for reason, count in reasons.items() if reason]
    if name == "non_sensitivity":  # the paper gives neither, and the score depends on both
        remarks.append(f"K={options['groups']}, eps={options['eps']}")
    return remarks


def _labels(job: Job) -> list[str]:
    """Which class of the model each of the data's went to."""
    pairs = []
    for ours, number in zip(job.dataset.classes, job.labels, strict=True):
        if number is not None:
            name = job.answers[number].split(",")[0]
            pairs.append(f"{ours} -> {name}" + f" ({number})" * (name != str(number)))
    if len(pairs) > MOST_LABELS:
        pairs[3:] = [f"and {len(pairs) - 3} more: see `labels` in the record"]
    return [f"  Labels: {', '.join(pairs)}"] if pairs else []


def _accuracy(job: Job, outcome: Outcome) -> list[str]:
    lines = []
    if record := job.model.training:
        name = "accuracy" if "accuracy" in record else "r_squared"
        value = "undefined" if record[name] is None else f"{record[name]:.4f}"
        lines.append(
            f"  Validation {name.replace('r_', 'R ')} {value} (n={record['validation']}; trained "
            f"{record['recipe']['layers']} on {record['examples']})"
        )
        if job.dataset.group_shares:
            lines += group_accuracy(record["groups"], job.dataset.group_shares)
    known = [row for row in outcome.rows if None not in (row["label"], row["predicted"])]
    if known and not (record and job.dataset.held_out):  # most of those rows trained it
        right = sum(row["label"] == row["predicted"] for row in known)
        lines.append(f"  Accuracy on these samples {right / len(known):.4f} (n={len(known)})")
    if known and job.dataset.group_shares and not record:
        counts = tally((row["group"], row["label"], row["predicted"]) for row in known)
        lines += group_accuracy(counts, job.dataset.group_shares)
    return lines


def group_accuracy(counts: Mapping[str, Sequence[int]], shares: Mapping[str, float]) -> list[str]:
    """Accuracy by group beside the best constant answer's. `counts` hold right, all and label."""
    accuracy = {group: right / size for group, (right, size, _) in sorted(counts.items())}
    lines = [
        f"    {group}: {value:.4f} (n={counts[group][1]})" for group, value in accuracy.items()
    ]
    by_label: Counter[int] = Counter()
    for _, size, label in counts.values():
        by_label[label] += size
    overall = f"    Worst group {min(accuracy.values()):.4f}"
    if set(accuracy) == set(shares):
        weighted = sum(accuracy[group] * share for group, share in shares.items())
        overall += f"; weighted by the official training shares {weighted:.4f}"
    return [*lines, f"{overall}; a constant answer {max(by_label.values()) / by_label.total():.4f}"]
