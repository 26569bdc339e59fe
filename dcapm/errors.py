"""Errors that a user can act on. The command line prints them without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class DcapmError(ValueError):
    """Bad input or a bad setting. The message names the cause and the remedy."""


class TrainingError(DcapmError):
    """Fine-tuning failed, although its data and its network are at hand."""


def suggestion(name: object, names: Iterable[str]) -> str:
    near = get_close_matches(str(name).lower(), list(names), n=1)
    return f" Did you mean {near[0]!r}?" if near else ""


def unknown(what: str, name: object, choices: Iterable[object]) -> DcapmError:
    """The error for a name that is not among `choices`, with the nearest one suggested."""
    names = [str(choice) for choice in choices]
    hint = suggestion(name, names)
    return DcapmError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(names) or 'none'}.")


def cause(error: BaseException) -> str:
    """One line about another library's exception, to quote in a message of ours."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__


@contextmanager
def needing_memory(work: str, remedy: str, kind: type[DcapmError] = DcapmError) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not out_of_memory(error):
            raise
        raise kind(f"Memory ran out while {work}. {remedy}") from error


def out_of_memory(error: BaseException) -> bool:
    """Torch has a class for it on a GPU. On a CPU, and in CUDA's libraries, it has only words."""
    words = (
        *("can't allocate memory", "out of memory", "bad_alloc", "ALLOC_FAILED"),
        *("not enough memory", "bad allocation"),  # Windows
        "Invalid buffer size",  # an Apple GPU, of one tensor that is too large
    )
    named = type(error).__name__ == "OutOfMemoryError" or isinstance(error, MemoryError)
    return named or (isinstance(error, RuntimeError) and any(w in str(error) for w in words))
