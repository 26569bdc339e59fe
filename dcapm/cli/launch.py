"""A run or a sweep, through Hydra."""

import atexit
import gc
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from dcapm.cli.arguments import overrides
from dcapm.cli.failures import FAILURE
from dcapm.errors import DcapmError, cause
from dcapm.options import CONF, OWN, read_conf
from dcapm.run.config import read_config

loaded: dict[str, Any] = {}  # the datasets and models of the sweep in progress


@contextmanager
def starting() -> Iterator[None]:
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


def run_jobs(arguments: list[str], *after: Callable[..., None]) -> None:
    """Each of `after` is called with every job and its rows, and may read their maps."""

    def task(composed: DictConfig) -> None:
        _job(composed, *after)

    sweep = [argument for argument in arguments if argument in ("-m", "--multirun")]
    rest = overrides((argument for argument in arguments if argument not in sweep), bool(sweep))
    sys.argv[1:] = sweep + rest  # Hydra takes no flag between overrides
    hydra.main(str(CONF), "config", version_base="1.3")(task)()


def _job(composed: DictConfig, *after: Callable[..., None]) -> None:
    """One run. A failure is left in its log folder, so that the rest of a sweep goes on."""
    context = HydraConfig.get()
    log, arguments = Path(context.runtime.output_dir), " ".join(context.overrides.task)
    sweep = context.mode == hydra.types.RunMode.MULTIRUN
    if sweep:
        print(f"Job {int(context.job.num) + 1}: {arguments}", flush=True)
    try:
        values: Any = OmegaConf.to_container(composed, resolve=True)
        if sweep and "function" in (method := values["method"]) and method["name"] != OWN:
            # Swept beside a user's function, a built-in method leaves that its options.
            known = ("power", *read_conf(f"method/{method['name']}"))
            values["method"] = {key: value for key, value in method.items() if key in known}
        failure = _run(values, *after)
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


def _run(values: Any, *after: Callable[..., None]) -> str:
    """Returns what failed, if anything did."""
    config = read_config(values)
    if after and not config.keep_maps:
        raise DcapmError("This command needs the run's maps. Drop keep_maps=false.")
    with starting():
        from dcapm.network.devices import keep_freed_memory
        from dcapm.run.prepare import prepare

        keep_freed_memory()
        job = prepare(config, loaded)
    from dcapm.report.page import save_page
    from dcapm.report.sheet import save_sheet
    from dcapm.report.summary import summary
    from dcapm.run.runner import run

    outcome = run(job)
    drawn = [save(job, outcome.rows) for save in (save_sheet, save_page) if config.keep_maps]
    print(summary(job, outcome, *drawn), flush=True)
    for step in after:
        step(job, outcome.rows)
    print(flush=True)
    failed = sum(row["status"] == "failed" for row in outcome.rows)
    return f"{failed} of {len(outcome.rows)} samples failed" if failed else ""
