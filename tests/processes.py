"""The real command in a process that a test can kill or confine. Forked, to skip the imports."""

import multiprocessing
import os
import resource
import signal
import sys
import time
from pathlib import Path

import torch

from dcapm import cli
from dcapm.methods import Method
from dcapm.metrics import Metric
from dcapm.models import training
from dcapm.report import sheet

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload([__name__, "timm", "pandas", "dcapm.report.summary"])


class Command:
    """Writes to `folder`/out and /cache. `pause` stretches each piece of work, in seconds."""

    def __init__(self, folder, *arguments, pause=0.0, memory=None, file_size=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.log = folder / f"{time.monotonic_ns()}.log"
        self.log.touch()
        arguments = [*map(str, arguments), f"output_dir={folder}/out"]
        settings = (self.log, arguments, pause, memory, file_size)
        self.process = CONTEXT.Process(target=_main, args=settings, daemon=True)
        self.process.start()

    @property
    def text(self):
        return self.log.read_text()

    def count(self, kind):
        """How many maps, scores or training steps it has computed."""
        return self.text.count(f"<{kind}>")

    def until(self, kind, count=1):
        while self.count(kind) < count:
            assert self.process.is_alive(), self.text
            time.sleep(0.005)
        return self

    def end(self, code=0):
        self.process.join(600)
        assert self.process.exitcode == code, self.text
        assert "Traceback" not in self.text, self.text
        return self

    def kill(self):
        self.process.kill()
        self.process.join()
        return self

    @property
    def peak_megabytes(self):
        return int(self.text.split("<peak>")[1]) / 1024


def _main(log, arguments, pause, memory, file_size):
    file = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(file, 1)
    os.dup2(file, 2)
    os.environ["DCAPM_CACHE"] = str(log.with_name("cache"))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell job ignores it
    torch.set_num_threads(1)
    if memory:  # in bytes, beyond what the libraries have mapped
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + memory,) * 2)
    if file_size:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size,) * 2)

    def did(kind, count):
        time.sleep(pause)
        os.write(file, f"<{kind}>".encode() * count)

    def streaming(*arguments, stream=Method.stream):
        for batch, found in stream(*arguments):
            did("map", len(batch))
            yield batch, found

    def counted(function, kind, size):
        def call(*arguments):
            found = function(*arguments)
            did(kind, size(found))
            return found

        return call

    Method.stream, Metric.score = streaming, counted(Metric.score, "score", len)
    training._logits = counted(training._logits, "step", lambda _: 1)
    sheet.save_sheet = lambda *_: None  # drawing would take most of the time
    sys.argv = ["dcapm", *arguments]
    cli.main()
    print(f"<peak>{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}")
