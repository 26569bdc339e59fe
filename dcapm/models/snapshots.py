"""The state of unfinished training, from which the same command goes on after a kill."""

import sys
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from dcapm.files import Pace, write

State = dict[str, Tensor]


class Snapshot:
    """One file of tensors. Saving it whenever it is `due` takes a small share of the time."""

    def __init__(self, path: Path) -> None:
        self.path, self._pace = path, Pace()

    @property
    def due(self) -> bool:
        return self._pace.due

    def save(self, state: Mapping[str, Tensor]) -> None:
        with self._pace:
            write(self.path, serialised(state), durable=True)

    def load(self) -> State:
        try:
            return load(self.path.read_bytes())
        except SafetensorError:
            print(f"{self.path} is damaged, so that part is computed again.", file=sys.stderr)
        except FileNotFoundError:
            pass
        return {}


def serialised(state: Mapping[str, Tensor], facts: dict[str, str] | None = None) -> bytes:
    """Copied, because safetensors takes neither shared storage nor channels-last tensors."""
    plain = torch.contiguous_format
    return save({n: t.to("cpu", copy=True, memory_format=plain) for n, t in state.items()}, facts)


def training_state(network: nn.Module, optimiser: torch.optim.Optimizer) -> State:
    """All that decides the next step: the weights, the optimiser's averages and the generators."""
    state = {f"network/{name}": tensor for name, tensor in network.state_dict().items()}
    for name, weight in network.named_parameters():
        state |= {f"{key}/{name}": v for key, v in optimiser.state.get(weight, {}).items()}
    if (device := next(network.parameters()).device).type == "cuda":
        state["cuda_random"] = torch.cuda.get_rng_state(device)
    return state | {"random": torch.get_rng_state()}


def restore(network: nn.Module, optimiser: torch.optim.Optimizer, state: State) -> None:
    network.load_state_dict({name: state[f"network/{name}"] for name in network.state_dict()})
    for name, weight in network.named_parameters():
        if f"step/{name}" in state:  # a weight that got no gradient has none
            own = optimiser.state[weight]
            own["step"] = state[f"step/{name}"].to(weight.device, copy=True)
            for key in ("exp_avg", "exp_avg_sq"):  # fused AdamW needs the weight's own layout
                own[key] = torch.empty_like(weight).copy_(state[f"{key}/{name}"])
    if (device := next(network.parameters()).device).type == "cuda" and "cuda_random" in state:
        torch.cuda.set_rng_state(state["cuda_random"], device)
    torch.set_rng_state(state["random"])
