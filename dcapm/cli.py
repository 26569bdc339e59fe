"""The command line. This is the only module that imports Hydra."""

import os
import sys
import traceback
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from dcapm.allocator import keep_freed_memory
from dcapm.config import Config, read_config
from dcapm.errors import DcapmError, cause, suggestion, unknown
from dcapm.options import CONF, choices, read_conf

GROUPS = ("dataset", "model", "method", "metric")
VERBATIM = (
    *("data_dir", "output_dir", "dataset.path", "dataset.text_column", "dataset.label_column"),
    *("model.checkpoint", "model.weights"),
)
# Subcommands, and the module whose `main(argv)` runs each.
COMMANDS = dict.fromkeys(("tables", "table", "report"), "dcapm.experiments.command")
FAILURE = "failure.txt"
_loaded: dict[str, Any] = {}  # the datasets and models of the sweep in progress


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then hands its errors on, and prints none
    try:
        if sys.argv[1:] and sys.argv[1] in COMMANDS:
            import_module(COMMANDS[sys.argv[1]]).main(sys.argv[1:])
        else:
            _launch(sys.argv[1:])
    except (DcapmError, OSError) as error:
        sys.exit(f"Error: {error}")
    except (HydraException, OmegaConfBaseException) as error:
        sys.exit(f"Error: {_reworded(error)}")
    except KeyboardInterrupt:
        print(
            "\nStopped. All that had finished is stored: repeat the command to go on.",
            file=sys.stderr,
        )
        sys.exit(130)
    finally:
        _loaded.clear()


def compose(overrides: Iterable[str]) -> Config:
    """The checked config of the run that these command-line arguments describe."""
    arguments = [_quoted(argument, sweep=False) for argument in overrides]
    _check_choices(arguments)
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            values: Any = OmegaConf.to_container(hydra.compose("config", arguments), resolve=True)
    except (HydraException, OmegaConfBaseException) as error:
        raise DcapmError(_reworded(error)) from None
    return read_config(values)


def _launch(arguments: list[str]) -> None:
    _check_choices(arguments)
    sweep = [argument for argument in arguments if argument in ("-m", "--multirun")]
    rest = [_quoted(argument, bool(sweep)) for argument in arguments if argument not in sweep]
    sys.argv[1:] = sweep + rest  # Hydra takes no flag between overrides
    hydra.main(str(CONF), "config", version_base="1.3")(_job)()


def _job(composed: DictConfig) -> None:
    """One run. A failure is left in its log folder, so that the rest of a sweep goes on."""
    context = HydraConfig.get()
    log = Path(context.runtime.output_dir)
    try:
        failure = _run(OmegaConf.to_container(composed, resolve=True))
    except (DcapmError, OSError, OmegaConfBaseException) as error:
        failure = str(error)
        print(f"Error: {failure}", file=sys.stderr)
        (log / "traceback.txt").write_text(traceback.format_exc(), "utf-8")
    except Exception as error:
        failure = cause(error)
        traceback.print_exc()
        (log / "traceback.txt").write_text(traceback.format_exc(), "utf-8")
    if failure and context.mode == hydra.types.RunMode.RUN:
        sys.exit(1)
    if failure:
        (log / FAILURE).write_text(f"{' '.join(context.overrides.task)}: {failure}", "utf-8")


def _run(values: Any) -> str:
    """Returns what failed, if anything did."""
    config = read_config(values)
    keep_freed_memory()
    from dcapm.job import prepare

    job = prepare(config, _loaded)
    from dcapm.report.sheet import save_sheet
    from dcapm.report.summary import summary
    from dcapm.runner import run

    outcome = run(job)
    print(summary(job, outcome, save_sheet(job, outcome.rows)), end="\n\n", flush=True)
    failed = sum(row["status"] == "failed" for row in outcome.rows)
    return f"{failed} of {len(outcome.rows)} samples failed" if failed else ""


class ListFailures(Callback):
    """Ends a sweep by listing every job that failed, wherever its launcher ran it."""

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        files = Path(config.hydra.sweep.dir).glob(f"*/{FAILURE}")
        failures = [file.read_text("utf-8") for file in sorted(files, key=os.path.getmtime)]
        if failures:
            sys.exit("\n  ".join([f"Failed jobs ({len(failures)}):", *failures]))


def _check_choices(arguments: list[str]) -> None:
    """Catch a misspelt choice before the first job of a sweep, and suggest the right one."""
    for argument in arguments:
        group, _, value = argument.partition("=")
        if group in GROUPS and "(" not in value:
            for name in (part.strip("[]'\" ") for part in value.split(",")):
                if name and name not in choices(group):
                    raise unknown(group, name, choices(group))


def _quoted(argument: str, sweep: bool) -> str:
    """Let paths and names be typed as in any command. Hydra's grammar stops at é or a bracket."""
    key, _, value = argument.partition("=")
    if key not in VERBATIM or value[:1] in ("", "'", '"') or value == "null":
        return argument
    parts = (os.path.expanduser(part) for part in (value.split(",") if sweep else [value]))
    return f"{key}={','.join(QuotedString(part, Quote.single).with_quotes() for part in parts)}"


def _reworded(error: Exception) -> str:
    """Hydra answers an unknown key by advising `+key=`, which would only hide the typo."""
    message = str(error).strip()
    if not message.startswith("Could not override '"):
        return message.splitlines()[0] + " Quote a value that has spaces or symbols: key='\"a b\"'."
    key = message.split("'")[1]
    keys = list(read_conf("config"))
    for group in GROUPS:
        for name in choices(group):
            for option, value in read_conf(f"{group}/{name}").items():
                inner = value if isinstance(value, dict) and "default" not in value else ()
                keys += [f"{group}.{option}", *(f"{group}.{option}.{part}" for part in inner)]
    hint = " It belongs to another choice." if key in keys else suggestion(key, [*GROUPS, *keys])
    return f"Unknown setting {key!r}.{hint} Add --help to your choices to list their settings."
