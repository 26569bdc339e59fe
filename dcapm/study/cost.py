"""A rough guess at a run's time on two CPU cores, for the plan that `dcapm tables` prints."""

import math

from dcapm.study.measures import Measure
from dcapm.study.runs import Run

# Seconds per input for one forward and backward pass (docs/performance.md).
PASS = {"resnet18": 0.02, "resnet50": 0.05, "inception_v3": 0.03, "convnext": 0.05, "vgg16": 0.135}
PASS |= {"distilbert": 0.056, "bert": 0.11, "bert_large": 0.8, "mlp": 1e-5}
OTHER_PASS = 0.2
FORWARD = 0.4  # of such a pass
FORWARDS = {"diffid": 19, "insertion": 29, "deletion": 29, "road": 60, "non_sensitivity": 101}
# The options that multiply a method's passes.
REPEATS = ("steps", "references", "draws", "false_classes", "rounds", "directions")
TRAINING_SET = 3000


def _pass(run: Run) -> float:
    return PASS.get(run["model"], OTHER_PASS) * (0.2 if run["scale"] == "smoke" else 1)


def per_sample(run: Run) -> float:
    options = run.spec.method.options
    repeats = (options.get(name, 1) for name in REPEATS)
    passes = math.prod(len(value) if isinstance(value, list) else value for value in repeats)
    if {"lr", "max_steps"} <= options.keys():  # a cell falls on about every other step
        passes = min(2 / options["lr"], options["max_steps"])
    maps = 1 + sum(metric.explanations for metric in run.spec.metrics)
    forwards = sum(FORWARDS.get(name, 1) for name in run.metrics) * (run["scale"] != "smoke")
    return float(_pass(run) * (maps * passes + FORWARD * forwards))


def training(run: Run) -> float:
    recipe = run.config.dataset.get("training")
    if not recipe or not run.config.model["fine_tune"]:
        return 0
    passes = FORWARD if recipe["layers"] == "head" else 3 * recipe["epochs"]
    return float(_pass(run) * passes * (recipe["examples"] or TRAINING_SET))


def measuring(measure: Measure) -> float:
    return measure.seconds * {"smoke": 0.01, "quick": 1, "paper": 20}[measure.runs[0]["scale"]]


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds, -1), 10):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
