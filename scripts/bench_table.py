"""A table's worth as a whole command, beside `peer_table.py`."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torchvision.transforms import RandomResizedCrop

from dcapm.data import demo
from dcapm.data.pictures import decode
from scripts.timing import precisions, timed

SWEEP = (
    *("-m", "dataset=folder", "model=resnet18", "method=ig,smoothgrad,saliency,gradcam"),
    *("metric=[deletion,road,entropy]", "metric.deletion.steps=42"),
)


def print_table(photos: int) -> None:
    def seconds(*arguments: str) -> float:
        command = [sys.executable, *arguments]
        return timed(partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL))

    originals = [decode(item.read()) for item in demo.load(Path()).items]  # type: ignore[arg-type]
    crop = RandomResizedCrop(256, scale=(0.4, 1))
    torch.manual_seed(0)
    with TemporaryDirectory() as folder, TemporaryDirectory() as outputs:
        for number in range(photos):
            crop(originals[number % len(originals)]).save(Path(folder, f"{number}.jpg"))
        peer = seconds("-m", "scripts.peer_table", folder)
        print(f"4 methods by 3 metrics on {photos} photos. Captum and Quantus: {peer:.0f} s")
        settings = (f"dataset.path={folder}", f"samples={photos}", f"output_dir={outputs}")
        for precision in precisions():
            ours = seconds("run.py", *SWEEP, *settings, f"precision={precision}")
            print(f"dcapm in {precision}: {ours:.0f} s, {peer / ours:.1f}x", flush=True)
