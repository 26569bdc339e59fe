"""DCAPM runs that walk the same paths: the first one's walk gives the later ones their maps."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from dcapm.batch import Batch, Explained, Maps
from dcapm.classifier import Classifier
from dcapm.hashing import digest
from dcapm.methods import dcapm
from dcapm.run.job import Job
from dcapm.study.runs import Run

Options = Mapping[str, Any]
MOST_BYTES = 1_600_000_000  # five maps of 500 photos. Samples past that are walked again


def family(run: Run) -> str:
    """The same for runs that may share maps, or paths."""
    method = run.spec.method
    free = ("weighting", "tau") if method.function is dcapm.stream else ()
    options = {name: value for name, value in method.options.items() if name not in free}
    return replace(run.spec, method=replace(method, options=options, power=1), metrics=[]).signature


class Walks:
    """The maps that the runs of one family leave for those after them."""

    def __init__(self) -> None:
        self.kept: dict[str, Maps] = {}
        self.bytes = 0
        self.seconds, self.passes = 0.0, 0  # of all walking
        self.saved = 0.0  # seconds

    def joined(self, job: Job, later: Sequence[Run]) -> Job:
        """The job, taking what is kept, and keeping what the `later` runs will want."""
        if (method := job.method).function is not dcapm.stream:
            return job
        # A run with the same options finds the maps in the store, if they are kept there.
        stored = method.options if job.config.keep_maps else None
        others = [r.spec.method.options for r in later if r.spec.method.options != stored]
        # What a metric explains again depends on the first map, so on its weighting.
        alike = [other for other in others if other["weighting"] == method.options["weighting"]]
        first, again = (partial(self._stream, job.net, each) for each in (others, alike))
        spec = replace(job.spec, method=replace(method, function=first, again=again))
        return replace(job, spec=spec, clock=lambda: time.perf_counter() + self.saved)

    def _stream(
        self,
        common: Classifier,
        later: Sequence[Options],
        net: Classifier,
        batches: Iterable[Batch],
        **options: Any,
    ) -> Explained:
        if net is not common:  # a metric's own, such as one with reset weights
            yield from dcapm.stream(net, batches, **options)
            return
        samples, own = (one for batch in batches for one in batch.split(1)), options["weighting"]
        for sample in samples:
            path = dcapm.path_of(sample, options)
            wanted = {each["weighting"] for each in later if dcapm.path_of(sample, each) == path}
            if not self.kept or (key := _key(sample, path, own)) not in self.kept:
                yield from self._walk(net, chain([sample], samples), options, path, wanted)
                return
            found = self.kept[key]
            if own not in wanted:
                self.bytes -= self.kept.pop(key).attribution.nbytes
            # A row's time stays that of its walk, so the walk's passes count once more.
            net.passes += (passes := int(found.steps) + 1)
            self.saved += passes * self.seconds / max(self.passes, 1)
            sample.setting.progress(1)
            yield sample, found.to(sample.inputs.device)

    def _walk(
        self,
        net: Classifier,
        samples: Iterable[Batch],
        options: Options,
        path: str,
        wanted: set[str],
    ) -> Explained:
        def keep(weighting: str, batch: Batch, found: Maps) -> None:
            for sample, one in zip(batch.split(1), found.to("cpu").split(1), strict=True):
                if self.bytes < MOST_BYTES:
                    self.kept[_key(sample, path, weighting)] = one
                    self.bytes += one.attribution.nbytes

        takers = {weighting: partial(keep, weighting) for weighting in wanted}
        clock, count = time.perf_counter(), net.passes
        for ended in dcapm.stream(net, samples, takers, **options):
            self.seconds += time.perf_counter() - clock
            self.passes += net.passes - count
            yield ended
            clock, count = time.perf_counter(), net.passes


def _key(sample: Batch, path: str, weighting: str) -> str:
    known = [sample.target, *([sample.context.mask, sample.context.ids] if sample.context else [])]
    return digest(path, weighting, sample.inputs, sample.reference, *known)
