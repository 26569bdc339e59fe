"""The command line. Only this package imports Hydra."""

import codecs
import io
import os
import sys

from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from dcapm.cli.arguments import composed, reworded
from dcapm.cli.export import export
from dcapm.cli.launch import loaded, run_jobs, starting
from dcapm.cli.usage import usage
from dcapm.errors import DcapmError, unknown
from dcapm.version import __version__

COMMANDS = ("tables", "table", "report", "runs", "export")


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then hands its errors on, and prints none
    _print_any_character()
    try:
        _dispatch(sys.argv[1:])
    except (DcapmError, OSError) as error:
        sys.exit(f"Error: {error}")
    except (HydraException, OmegaConfBaseException) as error:
        sys.exit(f"Error: {reworded(error)}")
    except KeyboardInterrupt:
        print(
            "\nStopped. All that had finished is stored: repeat the command to go on.",
            file=sys.stderr,
        )
        sys.exit(130)
    finally:
        loaded.clear()


def _print_any_character() -> None:
    """Windows writes a redirected stream in a code page, such as cp1252, that has no arrows."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and codecs.lookup(stream.encoding).name != "utf-8":
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
            os.environ["PYTHONIOENCODING"] = f"{encoding}:backslashreplace"  # for a sweep's workers


def _dispatch(arguments: list[str]) -> None:
    first = arguments[0] if arguments else "--run"
    if first == "export":
        export(arguments[1:])
    elif first in COMMANDS:
        with starting():
            from dcapm.cli.runs import runs, table
            from dcapm.cli.tables import report, tables
        {"tables": tables, "table": table, "report": report, "runs": runs}[first](arguments[1:])
    elif first == "--version":
        print(f"dcapm {__version__}")
    elif {"-h", "--help"} & set(arguments):
        print(usage(composed(word for word in arguments if not word.startswith("-"))))
    elif first.isidentifier():
        raise DcapmError(f"{unknown('command', first, COMMANDS)} Settings are typed as key=value.")
    else:
        run_jobs(arguments)
