"""Methods of other libraries, as functions for `method=own`. They need the extra `peers`.

This file's source names their stored rows, so it takes nothing from dcapm that decides a number.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import resnet
from torchvision.models.vision_transformer import VisionTransformer

from dcapm.errors import DcapmError, cause, out_of_memory, suggestion, unknown

COMPOSITES = ("epsilon_plus", "epsilon_plus_flat", "epsilon_alpha2_beta1_flat", "epsilon_gamma_box")
# The layers for which zennit's composites have a rule, or need none.
CHAIN = (nn.Conv2d, nn.Linear, nn.BatchNorm2d, nn.ReLU, nn.Dropout, nn.Flatten, nn.Identity)
POOLS = (nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d)


def layercam(
    model: nn.Module, inputs: Tensor, target: Tensor, stages: int = 3, layers: Sequence[str] = ()
) -> Tensor:
    """torchcam's LayerCAM, fused over the ends of the last `stages`, or over the named `layers`."""
    with _extra("layercam", inputs):
        from torchcam.methods import LayerCAM
    names: list[Any] = [layers] if isinstance(layers, str) else list(layers)
    names = names or _last(_stages(model, inputs), stages, "stages")
    known = dict(model.named_modules())
    if wrong := [name for name in names if name not in known]:
        raise DcapmError(f"layers: the model has no {wrong[0]!r}.{suggestion(wrong[0], known)}")
    # In bfloat16 a map would be full of ties.
    with LayerCAM(model, names, reshape_transform=lambda values: values.to(inputs)) as extractor:
        found = extractor(target.tolist(), model(inputs.requires_grad_()))
    return _enlarged(LayerCAM.fuse_cams(found), inputs)


def legrad(model: nn.Module, inputs: Tensor, target: Tensor, blocks: int = 12) -> Tensor:
    """torchcam's LeGrad over the last `blocks` of a plain ViT."""
    with _extra("legrad", inputs):
        from torchcam.methods import LeGrad
    with _rebuilding("legrad", "a plain ViT with a class token", model) as network:
        twin = network if isinstance(network, VisionTransformer) else _vit(network, inputs)
        with LeGrad(twin, _last(list(twin.encoder.layers), blocks, "blocks")) as extractor:
            _confirm(twin(inputs), model, inputs)
            return _enlarged(extractor(target.tolist())[0], inputs)


def lrp(
    model: nn.Module, inputs: Tensor, target: Tensor, composite: str = "epsilon_plus"
) -> Tensor:
    """zennit's LRP with one of its composites, summed over the colours."""
    with _extra("lrp", inputs):
        from zennit.attribution import Gradient
        from zennit.composites import COMPOSITES as RULES
        from zennit.torchvision import ResNetCanonizer
    if composite not in COMPOSITES:
        raise unknown("composite", composite, COMPOSITES)
    box = {"low": inputs.min().item(), "high": inputs.max().item()} if "box" in composite else {}
    # It merges batch norms, which is all that a chain needs, and exposes the residual sums.
    rules = RULES[composite](canonizers=[ResNetCanonizer()], **box)
    with _rebuilding("lrp", "a plain ResNet, or a chain of layers such as VGG", model) as network:
        twin = _resnet(network) if hasattr(network, "layer4") else _chain(network)
        with Gradient(twin, rules) as attributor:
            logits, relevance = attributor(
                inputs, lambda outputs: functional.one_hot(target, outputs.shape[1]).to(outputs)
            )
        _confirm(logits, model, inputs)
    return relevance.sum(1, keepdim=True)


@contextmanager
def _extra(name: str, inputs: Tensor) -> Iterator[None]:
    if inputs.ndim != 4:
        raise DcapmError(f"{name} applies to pictures only.")
    try:
        yield
    except ImportError as error:
        raise DcapmError(
            f"{name} needs the extra `peers` ({cause(error)}). In dcapm's folder, run: "
            "pip install '.[peers]'"
        ) from error


@contextmanager
def _rebuilding(name: str, takes: str, model: nn.Module) -> Iterator[Any]:
    """The network itself, to be rebuilt on its own weights from classes that a library knows."""
    if not getattr(model, "plain", True):
        raise DcapmError(f"{name} explains one class of one input: drop against and model_kwargs.")
    try:
        yield dict(model.named_modules())[""]
    except (AttributeError, LookupError, RuntimeError, ValueError, AssertionError) as error:
        if isinstance(error, DcapmError) or out_of_memory(error):
            raise
        raise DcapmError(f"{name} takes {takes}, and this is none ({cause(error)}).") from error


def _confirm(logits: Tensor, model: nn.Module, inputs: Tensor) -> None:
    with torch.no_grad():
        own = model(inputs)
    # Under mixed precision they come from bfloat16, while the rebuilt network runs in float32.
    rounded = torch.equal(own, own.bfloat16().to(own)) or own.element_size() < 4
    if own.shape != logits.shape or (own - logits).norm() > (0.1 if rounded else 1e-2) * own.norm():
        raise ValueError("rebuilt as one, it gives other logits")


def _last(items: list[Any], count: int, option: str) -> list[Any]:
    if not isinstance(count, int) or count < 1:
        raise DcapmError(f"{option} must be a whole number of at least 1, not {count!r}.")
    return items[-count:]


def _enlarged(maps: Tensor, inputs: Tensor) -> Tensor:
    return functional.interpolate(maps[:, None], inputs.shape[2:], mode="bilinear")


def _stages(model: nn.Module, inputs: Tensor) -> list[str]:
    """For each size of map that a convolution gives, the last module to return that size."""
    sizes: dict[str, torch.Size] = {}
    convolved = set()

    def note(name: str, module: nn.Module, _: Any, output: Any) -> None:
        sizes.pop(name, None)  # torchcam reads a module's last call
        if isinstance(output, Tensor) and output.ndim == 4 and output.shape[2:].numel() > 1:
            sizes[name] = output.shape[2:]
            if isinstance(module, nn.Conv2d):
                convolved.add(sizes[name])

    with torch.no_grad(), ExitStack() as hooks:
        for name, module in model.named_modules():
            if not isinstance(module, nn.LayerNorm):  # ConvNeXt's next stage begins with one
                hooks.enter_context(module.register_forward_hook(partial(note, name)))
        model(inputs)
    if not convolved:
        raise DcapmError("layercam found no convolution. Name feature maps in its option `layers`.")
    return list({size: name for name, size in sizes.items() if size in convolved}.values())


def _chain(network: nn.Module) -> nn.Module:
    layers: list[nn.Module] = []
    for layer in (module for module in network.modules() if not list(module.children())):
        if not isinstance(layer, CHAIN + POOLS):
            raise ValueError(f"zennit has no rule for its {type(layer).__name__}")
        layers += [nn.Flatten(), layer] if isinstance(layer, nn.Linear) else [layer]
    return nn.Sequential(*layers)


def _resnet(network: Any) -> nn.Module:
    block = resnet.Bottleneck if hasattr(network.layer1[0], "conv3") else resnet.BasicBlock
    depths = [len(getattr(network, f"layer{number}")) for number in range(1, 5)]
    with torch.device("meta"):
        twin = resnet.ResNet(block, depths, network.fc.out_features)
    twin.load_state_dict(network.state_dict(), assign=True)
    return twin.eval()


def _vit(network: nn.Module, inputs: Tensor) -> Any:
    """Libraries name a ViT's layers differently, but list those of each kind in the same order."""
    parts: list[Any] = list(network.modules())
    patches: Any
    (patches,), (*norms, last), (*linears, head) = (
        [part for part in parts if isinstance(part, kind)]
        for kind in (nn.Conv2d, nn.LayerNorm, nn.Linear)
    )
    (token,), (positions,) = (
        [weight for name, weight in network.named_parameters() if word in name]
        for word in ("cls_token", "pos")
    )
    names = ("num_heads", "num_attention_heads")
    (heads,) = {getattr(part, name) for part in parts for name in names if hasattr(part, name)}
    depth, width, side = len(norms) // 2, patches.out_channels, patches.stride[0]
    with torch.device("meta"):
        twin = VisionTransformer(inputs.shape[2], side, depth, heads, width, mlp_dim=1)
    twin.conv_proj, twin.class_token, twin.heads = patches, token, head
    twin.encoder.pos_embedding, twin.encoder.ln = positions, last
    each = len(linears) // depth
    for number, block in enumerate(twin.encoder.layers):
        block.ln_1, block.ln_2 = norms[2 * number : 2 * number + 2]
        attention, own = block.self_attention, linears[each * number : each * (number + 1)]
        *projections, attention.out_proj, block.mlp[0], block.mlp[3] = own
        attention.in_proj_weight = nn.Parameter(torch.cat([p.weight for p in projections]))
        biases = [p.bias for p in projections if p.bias is not None]
        attention.in_proj_bias = nn.Parameter(torch.cat(biases)) if biases else None
    return twin.eval()
