"""Whole calls of ours beside those of Captum, pytorch-grad-cam and Quantus."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

import dcapm
from dcapm.network.embeddings import OnEmbeddings
from scripts.timing import (
    DEVICE,
    GPU,
    PHOTO,
    first_and_later,
    network,
    precisions,
    print_row,
    taking_turns,
    timed,
)

# For each case: the method or metric, the number of inputs, and the rounds after the first.
# The line methods make 50 passes on a CPU, which Captum holds in memory at once.
FEW = 16 if GPU else 2
CASES = {
    "ig": ("ig", FEW if GPU else 1, 1),
    "eg": ("eg", FEW, 1),
    "smoothgrad": ("smoothgrad", FEW, 1),
    "saliency": ("saliency", 1, 7),
    "gradcam": ("gradcam", 1, 7),
    "saliency500": ("saliency", 500, 0),
    "gradcam500": ("gradcam", 500, 0),
    "deletion": ("deletion", FEW, 1),
    "road": ("road", 1, 1),
}
ON_TEXTS = ("ig", "smoothgrad", "saliency")
ON_ALL_PICTURES = (*ON_TEXTS, "eg", "gradcam")  # the other cases are for ResNet18
LAST_MAPS = {"resnet18": "layer4", "vgg16": "features.29", "convnext_tiny": "stages"}
BATCH, DRAWS = 128 if GPU else 8, 25
Calls = dict[str, Callable[[], Any]]


def print_peers(name: str, cases: Sequence[str]) -> None:
    built = network(name)
    suited = ON_TEXTS if name == "bert" else CASES if name == "resnet18" else ON_ALL_PICTURES
    for case in (case for case in cases if case in suited):
        # A copy, so that the first round finds nothing prepared.
        model = copy.deepcopy(built.model if isinstance(built, OnEmbeddings) else built)
        method, count, repeats = CASES[case]
        peers, ours = _calls(name, model, method, count)
        times = taking_turns({k: partial(timed, v) for k, v in (peers | ours).items()}, repeats, 0)
        for peer in peers:
            print_row(f"{name}, {method} on {count}, {peer}", *first_and_later(peer, times))


def _calls(name: str, model: Any, method: str, count: int) -> tuple[Calls, Calls]:
    """Each way to make the peer's call, and ours in each precision."""
    from captum import attr

    given = x = torch.randn(count, *PHOTO, device=DEVICE)
    pool, target = torch.randn(DRAWS, *PHOTO).to(x), x.new_ones(count, dtype=torch.long)
    call = model
    if name == "bert":
        given = torch.randint(1000, 20000, (count, 128), device=DEVICE)
        x = model.get_input_embeddings()(given).detach()

        def call(embeddings: Tensor) -> Any:
            return model(inputs_embeds=embeddings).logits

    def in_batches(work: Callable[[Tensor, Tensor], Any]) -> Callable[[], Any]:
        return lambda: list(map(work, x.split(BATCH), target.split(BATCH)))

    peers: Calls
    options: dict[str, Any] = {}
    if method == "ig":
        ig = partial(attr.IntegratedGradients(call).attribute, x, target=target)
        peers, options = {"Captum": ig}, {"steps": 50}  # as many as Captum takes
        if name == "resnet18":
            peers[f"Captum in batches of {BATCH}"] = partial(ig, internal_batch_size=BATCH)
    elif method == "eg":
        peers = {"Captum": lambda: attr.GradientShap(call).attribute(x, pool, DRAWS, target=target)}
        options = {"reference": pool, "references": DRAWS}
    elif method == "smoothgrad":
        noisy = partial(attr.NoiseTunnel(attr.Saliency(call)).attribute, x, "smoothgrad_sq", DRAWS)
        peers = {"Captum": partial(noisy, target=target, stdevs=1.0)}
    elif method == "saliency":
        slopes = attr.Saliency(call).attribute
        peers = {"Captum": in_batches(lambda x, classes: slopes(x.requires_grad_(), classes))}
    elif method == "gradcam":
        layer = model.get_submodule(LAST_MAPS[name])
        cam = partial(attr.LayerGradCam(model, layer).attribute, relu_attributions=True)
        enlarged = partial(attr.LayerAttribution.interpolate, interpolate_mode="bilinear")
        peers = {
            "pytorch-grad-cam": in_batches(_grad_cam(model, layer)),
            "Captum": in_batches(lambda *pair: enlarged(cam(*pair).detach(), PHOTO[1:])),
        }
    else:
        return _metric_calls(model, x, method)
    explain = partial(dcapm.explain, model, given, method, target, **options)
    return peers, {each: partial(explain, precision=each) for each in precisions()}


def _grad_cam(model: Any, layer: Any) -> Callable[[Tensor, Tensor], Any]:
    from pytorch_grad_cam import GradCAM
    from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

    def call(x: Tensor, target: Tensor) -> Any:
        with GradCAM(model, [layer]) as cam:  # or its hooks would stay for our turn
            return cam(x, [ClassifierOutputTarget(number) for number in target.tolist()])

    return call


def _metric_calls(model: Any, x: Tensor, metric: str) -> tuple[Calls, Calls]:
    from scripts import peer_table

    found = {each: dcapm.explain(model, x, "gradcam", precision=each) for each in precisions()}
    theirs = partial(getattr(peer_table, metric), model, x, found["fp32"].target)
    wanted = {metric: {"steps": 42} if metric == "deletion" else {}}
    ours: Calls = {k: partial(dcapm.evaluate, model, x, v, wanted) for k, v in found.items()}
    return {"Quantus": partial(theirs, found["fp32"].attribution)}, ours
