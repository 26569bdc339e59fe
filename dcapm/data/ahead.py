"""Reading and decoding in threads, so that the network does not wait for its next inputs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

MOST_THREADS = 8
Given = TypeVar("Given")
Found = TypeVar("Found")


def ahead(work: Callable[[Given], Found], given: Iterable[Given], lead: int) -> Iterator[Found]:
    """`map(work, given)`, kept at most `lead` results ahead of its reader, which bounds memory.

    A `lead` of 0 uses no threads, which only slow down work that holds Python's lock.
    """
    if not lead:
        yield from map(work, given)
        return
    pool = ThreadPoolExecutor(min(torch.get_num_threads(), MOST_THREADS))
    pending: deque[Future[Found]] = deque()
    try:
        for each in given:
            pending.append(pool.submit(work, each))
            if len(pending) > lead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
