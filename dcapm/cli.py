"""The command line. This is the only module that imports Hydra."""

import atexit
import gc
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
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

from dcapm import __version__
from dcapm.allocator import keep_freed_memory
from dcapm.config import Config, read_config
from dcapm.errors import DcapmError, cause, suggestion, unknown
from dcapm.options import CONF, GROUPS, choices, flattened, read_conf
from dcapm.usage import usage

VERBATIM = (
    *("data_dir", "output_dir", "dataset.path", "dataset.text_column", "dataset.label_column"),
    *("model.checkpoint", "model.weights"),
)
# Subcommands, and the module whose `main(argv)` runs each.
COMMANDS = dict.fromkeys(("tables", "table", "report"), "dcapm.experiments.command")
COMMANDS["runs"] = "dcapm.runs"
FAILURE = "failure.txt"
_loaded: dict[str, Any] = {}  # the datasets and models of the sweep in progress


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then hands its errors on, and prints none
    try:
        _dispatch(sys.argv[1:])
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
    return read_config(_composed(overrides))


def _composed(overrides: Iterable[str]) -> Any:
    arguments = _overrides(overrides, sweep=False)
    _check_choices(arguments)
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            return OmegaConf.to_container(hydra.compose("config", arguments), resolve=True)
    except (HydraException, OmegaConfBaseException) as error:
        raise DcapmError(_reworded(error)) from None


def _dispatch(arguments: list[str]) -> None:
    first = arguments[0] if arguments else "--run"
    if first in COMMANDS:
        with _starting():
            command = import_module(COMMANDS[first])
        command.main(arguments)
    elif first == "--version":
        print(f"dcapm {__version__}")
    elif {"-h", "--help"} & set(arguments):
        print(usage(_composed(word for word in arguments if not word.startswith("-"))))
    elif first.isidentifier():
        raise DcapmError(f"{unknown('command', first, COMMANDS)} Settings are typed as key=value.")
    else:
        _launch(arguments)


@contextmanager
def _starting() -> Iterator[None]:
    """Spare the garbage collector the libraries' objects, which live as long as the process.

    Going over them as they load, and again at exit, takes a third of a short command's time.
    """
    if "torch" in sys.modules:  # a later job: what is garbage by now must not be frozen
        yield
        return
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 1_000_000)  # young garbage still goes: this may fine-tune
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(*thresholds)


def _launch(arguments: list[str]) -> None:
    _check_choices(arguments)
    sweep = [argument for argument in arguments if argument in ("-m", "--multirun")]
    rest = _overrides((argument for argument in arguments if argument not in sweep), bool(sweep))
    sys.argv[1:] = sweep + rest  # Hydra takes no flag between overrides
    hydra.main(str(CONF), "config", version_base="1.3")(_job)()


def _job(composed: DictConfig) -> None:
    """One run. A failure is left in its log folder, so that the rest of a sweep goes on."""
    context = HydraConfig.get()
    log, arguments = Path(context.runtime.output_dir), " ".join(context.overrides.task)
    sweep = context.mode == hydra.types.RunMode.MULTIRUN
    if sweep:
        print(f"Job {int(context.job.num) + 1}: {arguments}", flush=True)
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
    if failure and not sweep:
        sys.exit(1)
    if failure:
        (log / FAILURE).write_text(f"{arguments}: {failure}", "utf-8")


def _run(values: Any) -> str:
    """Returns what failed, if anything did."""
    config = read_config(values)
    keep_freed_memory()
    with _starting():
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


def _overrides(arguments: Iterable[str], sweep: bool) -> list[str]:
    """The arguments as Hydra needs them."""
    overrides = []
    for argument in arguments:
        key, _, value = argument.partition("=")
        # Hydra would merge a list into a default such as {default: [...], smoke: [...]}, and fail.
        if value.startswith("[") and key in _settings(only=dict):
            overrides += [f"~{key}", f"+{argument}"]
        else:
            overrides.append(_quoted(argument, sweep))
    return overrides


def _settings(only: type = object) -> list[str]:
    """The keys of all choices in all groups, or only those whose default has one type."""
    files = [read_conf("config")]
    files += [{group: read_conf(f"{group}/{name}")} for group in GROUPS for name in choices(group)]
    return [k for file in files for k, value in flattened(file).items() if isinstance(value, only)]


def _quoted(argument: str, sweep: bool) -> str:
    """Let paths and names be typed as in any command. Hydra's grammar stops at é or a bracket."""
    key, _, value = argument.partition("=")
    if key not in VERBATIM or value[:1] in ("", "'", '"') or value == "null":
        return argument
    parts = (os.path.expanduser(part) for part in (value.split(",") if sweep else [value]))
    return f"{key}={','.join(QuotedString(part, Quote.single).with_quotes() for part in parts)}"


def _reworded(error: Exception) -> str:
    """Hydra's advice is for those who write configs: `+key=` would only hide a typo, for one."""
    message = str(error).strip().splitlines()[0]
    quoted = "".join(message.split("'")[1:2])
    if message.startswith("Ambiguous value"):
        lists = (
            " For one run with several, use 'metric=[a,b]'." if quoted.startswith("metric=") else ""
        )
        return f"{quoted} gives several values. Add -m to run each of them.{lists}"
    if message.startswith("Multiple values for"):
        return f"{message.partition('.')[0]}. Choose it without the +."
    if message.startswith("Could not append"):
        return "A setting that exists takes no +: write key=value."
    if not message.startswith(("Could not override '", "Could not delete")):
        advice = "Settings are typed as key=value; quote a value with symbols: key='\"a, b\"'."
        return f"{message.rstrip('.')}. {advice}"
    keys = [*GROUPS, *_settings()]
    if quoted.startswith(("method.arguments.", "model.arguments.")):
        return f"Unknown setting {quoted!r}. To add an argument, write +{quoted}=..."
    hint = " It belongs to another choice." if quoted in keys else suggestion(quoted, keys)
    return f"Unknown setting {quoted!r}.{hint} Add --help to your choices to list their settings."
