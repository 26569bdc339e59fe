"""Libra FullGrad+: its identity, its formula written out, and what it refuses."""

import pytest
import torch
import transformers
from timm.layers import SwiGLU
from torch import nn
from torch.nn import functional

import dcapm
from dcapm.methods import libra_fullgrad
from dcapm.network.devices import require_bfloat16
from dcapm.peers import _vit
from tests import vits
from tests.networks import Awkward, tiny_bert

X = torch.randn(2, 3, 12, 12, generator=torch.Generator().manual_seed(0)).double()
IDS = torch.tensor([[2, 5, 9, 7, 3], [2, 8, 3, 0, 0]])


def distilbert():
    sizes = {"vocab_size": 30, "dim": 8, "hidden_dim": 12, "n_layers": 2, "n_heads": 2}
    config = transformers.DistilBertConfig(**sizes)
    return vits.shaken(transformers.DistilBertForSequenceClassification(config))


PICTURES = {
    "hugging face": vits.huggingface,
    "attention written out": lambda: vits.huggingface(attn_implementation="eager"),
    "quick gelu": lambda: vits.huggingface(hidden_act="quick_gelu"),
    "timm": vits.timm,
    "swiglu": lambda: vits.timm(mlp_layer=SwiGLU, act_layer=nn.SiLU, global_pool="avg"),
    "torchvision": vits.torchvision,
    "in place": lambda: vits.Patches(nn.SiLU(inplace=True)),
}
TEXTS = {"bert": lambda: vits.shaken(tiny_bert()), "distilbert": distilbert}


@pytest.mark.parametrize("name", [*PICTURES, *TEXTS])
def test_the_terms_sum_to_the_models_own_logit(name, monkeypatch):
    model, totals = (PICTURES | TEXTS)[name]().double().eval(), []
    monkeypatch.setattr(
        libra_fullgrad, "_require_complete", lambda sums, _: totals.append(sums[1:].sum(0))
    )
    inputs, mask = (IDS, {"attention_mask": IDS > 0}) if name in TEXTS else (X, {})
    dcapm.explain(model, inputs, "libra_fullgrad", 1, **mask)
    outputs = model(inputs, **mask)
    logits = getattr(outputs, "logits", outputs)[:, 1].detach()
    torch.testing.assert_close(torch.cat(totals), logits, rtol=0, atol=1e-10)


def test_the_map_is_the_formula_written_out():
    model, x, leaves = vits.Patches().double().eval(), X[:1, :, :8], []

    def biased(values, bias):  # a copy for each token, so that each gets its own gradient
        leaves.append(bias.expand_as(values).clone())
        return values + leaves[-1]

    def linear(values, layer):
        return biased(values @ layer.weight.T, layer.bias)

    def norm(values, layer):
        spread = (values.var(1, correction=0, keepdim=True) + layer.eps).sqrt().detach()
        return biased((values - values.mean(1, keepdim=True)) / spread * layer.weight, layer.bias)

    tokens = model.tokens(x)[:, 0]
    for block in model.blocks:
        leaves.append(tokens)
        own = block.self_attn
        packed = biased(norm(tokens, block.norm1) @ own.in_proj_weight.T, own.in_proj_bias)
        q, k, v = packed.view(-1, 3, 2, 4).permute(1, 2, 0, 3)
        mixed = (q @ k.mT / 2).softmax(2).detach() @ v
        tokens = tokens + linear(mixed.transpose(0, 1).flatten(1), own.out_proj)
        hidden = linear(norm(tokens, block.norm2), block.linear1)
        tokens = tokens + linear(hidden * torch.special.ndtr(hidden).detach(), block.linear2)
    gradients = torch.autograd.grad(model.head(tokens[0])[2], leaves)
    total = sum((leaf * g).sum(1) for leaf, g in zip(leaves, gradients, strict=True))
    expected = functional.interpolate(total[1:].view(1, 1, 4, 6), (8, 12), mode="bilinear")
    torch.testing.assert_close(dcapm.explain(model, x, "libra_fullgrad", 2).attribution, expected)


def test_the_map_does_not_depend_on_how_attention_is_called():
    fused, eager = (vits.huggingface(attn_implementation=how).double() for how in ("sdpa", "eager"))
    eager.load_state_dict(fused.state_dict())
    models = (fused, eager, _vit(fused, X))
    first, *others = (dcapm.explain(m, X, "libra_fullgrad", 1).attribution for m in models)
    for other in others:  # the written-out softmax is in float32
        torch.testing.assert_close(other, first, rtol=1e-4, atol=1e-6)


def test_the_word_that_is_read_gets_the_credit_wherever_the_padding_is():
    class Reads(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.head = nn.Embedding(30, 8), nn.Linear(8, 2)
            self.blocks = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 12, batch_first=True))

        def forward(self, input_ids, attention_mask):
            alone = ~torch.eye(input_ids.shape[1], dtype=torch.bool)
            tokens = self.blocks[0](self.words(input_ids), alone)
            second = attention_mask.cumsum(1) == 2
            return self.head((tokens * second[..., None]).sum(1))

    ids = torch.tensor([[2, 8, 9, 5, 3], [2, 8, 3, 0, 0], [0, 0, 4, 8, 3]])
    result = dcapm.explain(Reads(), ids, "libra_fullgrad", attention_mask=ids > 0)
    assert torch.equal(result.attribution[..., 0] != 0, ids == 8)


def test_mixed_precision_changes_nothing():
    try:
        require_bfloat16(torch.device("cpu"))
    except dcapm.DcapmError:
        pytest.skip("needs native bfloat16")
    for model, inputs in ((vits.torchvision(), X.float()), (distilbert(), IDS)):
        plain, mixed = (
            dcapm.explain(model, inputs, "libra_fullgrad", 1, precision=precision).attribution
            for precision in ("fp32", "mixed")
        )
        torch.testing.assert_close(mixed, plain)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Awkward, {}, "needs a transformer"),
        (lambda: vits.Patches(functional.softplus), {}, r"they miss it by \d"),
        (vits.Patches, {"target": lambda logits: logits.norm(dim=1) ** 2}, "they miss it by 100"),
        (lambda: nn.Sequential(vits.Patches(), nn.Sigmoid()), {"output": "value"}, "last softmax"),
    ],
)
def test_a_model_on_which_the_identity_fails_is_refused(model, options, message):
    with pytest.raises(dcapm.DcapmError, match=message):
        dcapm.explain(model().double(), X, "libra_fullgrad", **{"target": 0} | options)
