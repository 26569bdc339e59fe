"""A text's explained number is the model's own, however the model reads its ids."""

import pytest
import torch
import transformers as hf
from torch import nn
from torch.testing import assert_close

import dcapm

PAD, START, END = 1, 0, 2
SMALL = {"vocab_size": 60, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SMALL |= {"intermediate_size": 16, "initializer_range": 0.2, "num_labels": 3}
SMALL |= {"pad_token_id": PAD, "bos_token_id": START, "eos_token_id": END}
DECODER = {"num_key_value_heads": 2, "head_dim": 8}
PAIRED = {
    "d_model": 16,
    "decoder_start_token_id": END,
    "encoder_ffn_dim": 16,
    "decoder_ffn_dim": 16,
}
PAIRED |= {"decoder_layers": 1, "decoder_attention_heads": 2}
FAMILIES = {
    "bert": {},
    "gpt2": {},
    "xlnet": {"d_head": 8, "d_inner": 16},
    "bart": PAIRED,
    **{
        name: {}
        for name in ("roberta", "xlm-roberta", "distilbert", "deberta-v2", "mpnet", "ernie")
    },
    **{name: {} for name in ("fnet", "roformer", "nystromformer", "data2vec-text", "xlm", "bloom")},
    **{name: {} for name in ("gpt_neox", "falcon", "biogpt", "gpt_bigcode", "openai-gpt", "mpt")},
    **{name: {"embedding_size": 8} for name in ("albert", "electra", "convbert")},
    **dict.fromkeys(("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "phi3"), DECODER),
    "mbart": PAIRED,
    "t5": {"d_kv": 8, "d_ff": 16, "decoder_start_token_id": PAD},
    "opt": {"ffn_dim": 16, "word_embed_proj_dim": 8},
    "gptj": {"rotary_dim": 4},
    "longformer": {"attention_window": 4},
    "modernbert": {"cls_token_id": START, "sep_token_id": END},
    "big_bird": {"attention_type": "original_full", "sep_token_id": END},
    "mobilebert": {"embedding_size": 8, "intra_bottleneck_size": 8},
}
QUICK = 4


def built(family, **changes):
    config = hf.AutoConfig.for_model(family, **SMALL | FAMILIES[family] | changes)
    return hf.AutoModelForSequenceClassification.from_config(config).eval()


def padded(side, pad=PAD):
    texts = [[START, 12, 40, 33, 57, 20, END], [START, 31, 9, END]]
    fill = [[pad] * (7 - len(text)) for text in texts]
    ids = [a + b if side == "right" else b + a for a, b in zip(texts, fill, strict=True)]
    mask = [[1] * len(a) + [0] * len(b) for a, b in zip(texts, fill, strict=True)]
    mask = torch.tensor(mask) if side == "right" else torch.tensor(mask).flip(1)
    return {"input_ids": torch.tensor(ids), "attention_mask": mask}


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    "family",
    [pytest.param(f, marks=[pytest.mark.slow] * (n >= QUICK)) for n, f in enumerate(FAMILIES)],
)
def test_the_score_is_the_models_own_and_so_is_the_gradient(family, side):
    model, texts = built(family), padded(side)
    own = model(**texts).logits[:, 1]
    result = dcapm.explain(model, texts, "input_x_gradient", 1)
    assert_close(result.score_start, own.detach(), rtol=1e-4, atol=1e-6)
    assert not result.attribution[texts["attention_mask"] == 0].any()
    # Each word occurs once, so its row of the table has the gradient of its place.
    table = model.get_input_embeddings().weight
    terms = torch.autograd.grad(own.sum(), table)[0] * table.detach()
    words = texts["input_ids"] > END
    expected = terms[texts["input_ids"][words]]
    assert_close(result.attribution[words], expected, rtol=1e-2, atol=1e-4 * expected.abs().max())


def test_a_decoder_that_finds_its_padding_in_the_ids_gives_it_nothing():
    model, ids = built("gpt2", pad_token_id=END), padded("right", END)["input_ids"]
    result = dcapm.explain(model, ids, "ig", 0)
    assert_close(result.score_start, model(ids).logits[:, 0].detach())
    assert result.attribution[1, 1:3].all() and not result.attribution[1, 3:].any()


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_decoder_without_a_pad_token_gives_each_text_its_own_logit(side):
    model, texts = built("gpt2", pad_token_id=None), padded(side, END)
    result = dcapm.explain(model, texts, "ig", 0)
    alone = [ids[mask == 1][None] for ids, mask in zip(*texts.values(), strict=True)]
    assert_close(result.score_start, torch.cat([model(ids).logits[:, 0] for ids in alone]).detach())
    assert result.status == ["ok", "ok"] and model.config.pad_token_id is None


def test_a_pair_of_texts_keeps_its_token_types():
    model, texts = built("bert"), padded("right")
    texts["token_type_ids"] = (torch.arange(7) > 2).long().expand(2, -1)
    result = dcapm.explain(model, texts, "ig", 0)
    assert_close(result.score_start, model(**texts).logits[:, 0].detach())
    assert dcapm.evaluate(model, texts["input_ids"], result, "completeness").iloc[0, 1] < 0.05


@pytest.mark.parametrize("attributor", ["InputXGradient", None])
def test_other_code_sees_the_padding_count_as_the_model_does(attributor):
    def mine(model, inputs, target):
        assert model.bert is dict(model.named_modules())["bert"] is model.get_submodule("bert")
        return inputs * torch.autograd.grad(model(inputs.requires_grad_())[0, target], inputs)[0]

    model, texts = built("bert"), padded("left")
    method = ("captum", {"attributor": attributor}) if attributor else (mine, {})
    found = dcapm.explain(model, texts, method[0], **method[1]).attribution
    assert_close(found, dcapm.explain(model, texts, "input_x_gradient").attribution)


class Own(nn.Module):
    """Sums of embeddings, read in the ways that users write. Its exact map is known."""

    def __init__(self, habit):
        super().__init__()
        self.habit, self.places = habit, nn.Embedding(9, 4)
        self.words, self.more = nn.Embedding(60, 4, padding_idx=PAD), nn.Embedding(60, 2)
        self.bag, self.head = nn.EmbeddingBag(60, 4, mode="sum"), nn.Linear(4, 3)

    def forward(self, ids, lengths=None):
        if self.habit == "bag":
            return self.head(self.bag(ids))
        if self.habit == "indexed":
            return self.head((self.words(ids) + self.bag.weight[ids]).cumsum(1).sum(1))
        if self.habit == "hashed":
            return self.head(self.words(ids * 7 % 60).sum(1))
        x = self.words(ids.T).transpose(0, 1) if self.habit == "turned" else self.words(ids)
        x = x + self.places(torch.arange(ids.shape[1]))
        if lengths is not None:
            x = x * (torch.arange(ids.shape[1]) < lengths[:, None])[..., None]
        extra = self.more(ids).sum((1, 2))[:, None] if self.habit == "two tables" else 0
        return self.head(x.sum(1)) + extra


@pytest.mark.parametrize("habit", ["plain", "turned", "bag", "two tables"])
@pytest.mark.parametrize("ids", [[[0, 1, 2], [5, 7, 9], [4, 4, 4]], [[8]]])
def test_a_users_own_model_of_ids_gets_its_exact_map(habit, ids):
    model, ids = Own(habit), torch.tensor(ids)
    expected = (model.bag if habit == "bag" else model.words).weight[ids] * model.head.weight[2]
    if habit == "two tables":
        expected = torch.cat([expected, model.more(ids)], 2)
    result = dcapm.explain(model, ids, "ig", 2, reference=0.0)
    assert_close(result.attribution, expected.detach())
    assert_close(result.score_start, model(ids)[:, 2].detach())


def test_a_users_model_gets_its_other_inputs():
    model, texts = Own("plain"), {"input_ids": torch.randint(3, 60, (3, 5))}
    texts["lengths"] = torch.tensor([5, 2, 3])
    result = dcapm.explain(model, texts, "saliency", batch_size=2)
    assert result.attribution.any(2).sum(1).tolist() == [5, 2, 3]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Own("hashed"), "makes from the token ids"),
        (Own("indexed"), "in more ways"),
        (nn.Linear(4, 2), "must be float32 or float64"),
    ],
)
def test_whole_numbers_without_an_embedding_are_refused(model, message):
    with pytest.raises(dcapm.DcapmError, match=message):
        dcapm.explain(model, torch.tensor([[3, 4, 5, 9]]), "ig")


def test_a_module_that_takes_embeddings_gets_them_and_the_mask():
    class Mean(nn.Linear):
        def forward(self, embeddings, attention_mask):
            return super().forward((embeddings * attention_mask[..., None]).sum(1))

    model, x, mask = Mean(4, 2), torch.rand(1, 3, 4), torch.tensor([[1, 1, 0]])
    result = dcapm.explain(model, x, "ig", 0, attention_mask=mask)
    assert_close(result.attribution, (x * mask[..., None] * model.weight[0]).detach())


@pytest.fixture
def saved(bert_folder):
    tokenizer = hf.AutoTokenizer.from_pretrained(bert_folder)
    model = hf.AutoModelForSequenceClassification.from_pretrained(bert_folder).double()
    return model, tokenizer, tokenizer(["a good film !", "bad"], padding=True, return_tensors="pt")


def test_a_text_fades_to_the_mask_token_and_keeps_its_special_ones(saved):
    model, tokenizer, texts = saved
    masked = texts.input_ids.where(texts.input_ids < 4, tokenizer.mask_token_id)
    end = model(masked, texts.attention_mask).logits[:, 1].detach()
    vectors = model.get_input_embeddings()(texts.input_ids)
    for inputs in (texts, texts.input_ids, vectors):
        result = dcapm.explain(model, inputs, "ig", 1, attention_mask=texts.attention_mask)
        assert_close(result.score_end, end)
        assert result.attribution.any(2).tolist() == (texts.input_ids > 4).tolist()
    assert dcapm.explain(model, texts.input_ids, "saliency").tokens[1][:2] == ["[CLS]", "bad"]
    with pytest.raises(dcapm.DcapmError, match="return_tensors"):
        dcapm.explain(model, tokenizer(["a film"]))


def test_a_first_or_last_word_is_no_special_token():
    model, ids = built("gpt2"), torch.tensor([[12, 40]])
    result = dcapm.explain(model, ids, "ig")
    assert result.attribution.any(2).all()
    assert dcapm.evaluate(model, ids, result, "deletion")["deletion"].notna().all()


@pytest.mark.parametrize("method", ["ig", "dcapm_plus"])
def test_a_deep_network_with_norms_keeps_the_promise(method):
    result = dcapm.explain(
        built("llama", num_hidden_layers=8, initializer_range=0.02), padded("right"), method
    )
    assert result.status == ["ok", "ok"] and (result.gap <= 0.05).all()


def test_the_runner_gives_each_text_the_logit_that_it_has_alone(run, results, tmp_path):
    """With a tokenizer written in Python, which ends each text with the token that also pads."""
    tokenizer = hf.ByT5Tokenizer(extra_ids=0)
    model = built("gpt2", vocab_size=len(tokenizer), pad_token_id=tokenizer.eos_token_id)
    for each in (tokenizer, model):
        each.save_pretrained(tmp_path / "model")
    (tmp_path / "t.csv").write_text("text\nfine\nnot so good\n")
    words = ["dataset=csv", f"dataset.path={tmp_path}/t.csv", f"model.checkpoint={tmp_path}/model"]
    run(*words, "method=ig", "model.max_tokens=16", "metric=diffid")
    own = [
        model(**tokenizer(t, return_tensors="pt")).logits.max().item()
        for t in ("fine", "not so good")
    ]
    rows = results()
    assert list(rows["score_start"]) == pytest.approx(own, abs=1e-5)
    assert set(rows["reference"]) == {"neutral"} and (rows["gap"] <= 0.05).all()


def test_the_papers_protocol_keeps_zero_and_50_steps():
    from dcapm.study.runs import exactly

    spec = exactly("imdb", "bert", "paper").using("ig").spec
    assert (spec.config.reference, spec.method.options["steps"]) == ("paper", 50)
    assert not spec.method.complete
