"""The text of `dcapm --help`."""

import textwrap
from collections.abc import Mapping
from typing import Any

from dcapm.options import GROUPS, as_typed, choices, flattened, select

INTRODUCTION = """\
Explain a classifier's predictions, score the maps, and store one row per sample.

Examples
  dcapm                                              DCAPM on the demo photos
  dcapm dataset=flowers method=dcapm                 fine-tune, explain, score
  dcapm dataset=folder dataset.path=my_photos        your own pictures
  dcapm dataset=imagenet method=ig 'metric=[diffid,road]' samples=50
  dcapm method=own method.function=mine:attribute    your own method
  dcapm -m dataset=imagenet method=dcapm method.mask_size=4,8,16,32      a sweep

Commands (each has its own --help)
  dcapm export    run, then write each sample's map as an array and as a picture
  dcapm runs      list the stored runs
  dcapm table     compare your stored runs in a table
  dcapm tables    run what is missing, then write the paper's tables and figures
  dcapm report    write them from stored results alone
"""
WIDTH = 96
INTERNAL = ("name", "source", "takes", "only_those_that_apply")


def usage(values: Mapping[str, Any]) -> str:
    """`values` is the composed config of the choices that came with --help."""
    lines = [INTRODUCTION, "Groups (group=choice)"]
    lines += [_paragraph(group, ", ".join(choices(group))) for group in GROUPS]
    lines.append("  method=own and metric=own take a function of yours.")
    lines += ["  method=dga is reimplemented, unverified.", ""]
    lines.append("Settings (key=value; add choices to --help to see theirs)")
    lines.append(
        _paragraph(
            "run", _settings({k: v for k, v in values.items() if k not in GROUPS}, values["scale"])
        )
    )
    protocol = ["protocol"] * ("path" not in values["dataset"])
    for group in GROUPS:
        chosen = values[group] or {}
        name = f"{group}={chosen['name']} " if "name" in chosen else ""
        lines.append(
            _paragraph(group, name + _settings({group: chosen}, values["scale"], *protocol))
        )
    return "\n".join([*lines, "", "Hydra's flags, such as --cfg job: dcapm --hydra-help"])


def _settings(values: Mapping[str, Any], *where: str) -> str:
    words = []
    for key, value in flattened(values).items():
        if key.rpartition(".")[2] not in INTERNAL and value != {}:
            usual, on_text = select(value, where), select(value, [*where, "text"])
            words.append(f"{key}={as_typed(usual)}")
            if on_text != usual:
                words[-1] += f" (text:{as_typed(on_text)})"
    return " ".join(words)


def _paragraph(heading: str, text: str) -> str:
    first = f"  {heading:<9}"
    return textwrap.fill(
        text or "none",
        WIDTH,
        break_long_words=False,
        break_on_hyphens=False,
        initial_indent=first,
        subsequent_indent=" " * len(first),
    )
