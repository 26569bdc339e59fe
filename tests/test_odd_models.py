"""Models as users write them get the right map, or a refusal that says what to do."""

import threading

import pytest
import torch
import transformers as hf
from torch import nn
from torch.ao import quantization
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close

import dcapm

IDS = torch.tensor([[2, 31, 3, 0, 0, 0], [2, 11, 12, 13, 14, 3], [2, 21, 22, 3, 0, 0]])
MASK = (IDS != 0).long()
X = torch.randn(4, 5, generator=torch.Generator().manual_seed(0))
SMALL = {"vocab_size": 50, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
SMALL |= {"intermediate_size": 8, "initializer_range": 0.3}


class Model(nn.Module):
    def __init__(self, call=None, **layers):
        super().__init__()
        torch.manual_seed(0)
        self.call = call or (lambda m, ids: m.head(m.words(ids).tanh().mean(1)))
        usual = {"words": nn.Embedding(50, 8, padding_idx=0), "head": nn.Linear(8, 3)}
        for name, layer in (usual | {"body": nn.Linear(5, 8)} | layers).items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.call(self, x)


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, **batch):
        return self.inner(**batch).logits


def assert_own_score(model, inputs, own, **more):
    result = dcapm.explain(model, inputs, "ig", 0, **more)
    assert_close(result.score_start, own[:, 0].detach())


@pytest.mark.parametrize("ids", [IDS, IDS[1:2]])
@pytest.mark.parametrize(
    "order", [lambda n: n.argsort(descending=True), lambda n: n.argsort().flip(0)]
)
def test_a_model_that_sorts_its_texts_gets_the_maps_of_one_that_does_not(order, ids):
    def packed(m, ids):
        texts = pack_padded_sequence(m.words(ids), (ids != 0).sum(1), True, False)
        return m.head(m.lstm(texts)[1][0][-1])

    def sorting(m, ids):
        rows = order((ids != 0).sum(1))
        return packed(m, ids[rows])[rows.argsort()]

    lstm = nn.LSTM(8, 8, batch_first=True)
    for method in ("ig", "dcapm"):
        found, plain = (
            dcapm.explain(Model(call, lstm=lstm), ids, method) for call in (sorting, packed)
        )
        assert_close(found.attribution, plain.attribution, rtol=1e-3, atol=1e-4)
        assert found.status == plain.status


def several(outputs):
    return Model(lambda m, x: outputs(m, f := m.body(x).tanh(), m.head(f)), back=nn.Linear(3, 5))


@pytest.mark.parametrize(
    "outputs",
    [
        lambda m, f, z: (f, z),
        lambda m, f, z: (two := f[:, :2], m.head(torch.cat([two, f[:, 2:]], 1))),
        lambda m, f, z: (z[:, 0], f),
        lambda m, f, z: (z[..., None, None], f),
        lambda m, f, z: (z.log_softmax(1), z, f),
        lambda m, f, z: (z.sum(), z),
    ],
)
def test_the_logits_are_found_among_several_outputs(outputs):
    model = several(outputs)
    assert_own_score(model, X, model.head(model.body(X).tanh()))


@pytest.mark.parametrize(
    "outputs",
    [
        lambda m, f, z: (z, m.back(z)),
        lambda m, f, z: (z, m.back(z)[:, None]),
        lambda m, f, z: (z, z.amax(1)),
        lambda m, f, z: (z, z.mean(1)),
        lambda m, f, z: (z, z / 2),
    ],
)
def test_outputs_that_leave_a_doubt_need_a_target_function(outputs):
    model = several(outputs)
    with pytest.raises(dcapm.DcapmError, match="target=lambda"):
        dcapm.explain(model, X, "ig")
    result = dcapm.explain(model, X, "ig", lambda outputs: outputs[0][:, 1])
    assert_close(result.score_start, model(X)[0][:, 1].detach())


def test_a_pooler_is_no_classifier():
    with pytest.raises(dcapm.DcapmError, match="several outputs"):
        dcapm.explain(hf.BertModel(hf.BertConfig(**SMALL)), IDS, "ig")


@pytest.mark.parametrize(
    "squash",
    [
        lambda z: z.softmax(1),
        lambda z: z.log_softmax(1),
        lambda z: (z.sigmoid() + (2 * z).sigmoid()) / 2,
        lambda z: (z.bfloat16().softmax(1) + (2 * z).bfloat16().softmax(1)) / 2,
        functional.logsigmoid,
        lambda z: 1 / (1 + (-z).exp()),
    ],
)
def test_probabilities_beside_features_are_explained_only_as_values(squash):
    model = several(lambda m, f, z: (squash(z), f))
    with pytest.raises(dcapm.DcapmError, match="probabilities"):
        dcapm.explain(model, X, "ig")
    assert_own_score(model, X, model(X)[0].float(), output="value")


class Masked(Model):
    def forward(self, ids, mask=None, length=1):
        kept = torch.ones_like(ids) if mask is None else mask
        return self.head((self.words(ids) + 1).mul(kept[..., None]).sum(1)) / length


def test_inputs_that_forward_names_reach_it():
    model, length = Masked(), MASK.sum(1, keepdim=True)
    texts = {"input_ids": IDS, "length": length, "offset_mapping": IDS}
    assert_own_score(model, texts, model(IDS, length=length))
    with pytest.raises(dcapm.DcapmError, match="model_kwargs"):
        dcapm.explain(model, IDS, "ig", attention_mask=MASK)
    assert_own_score(model, IDS, model(IDS, MASK), attention_mask=MASK, model_kwargs={"mask": MASK})


@pytest.mark.parametrize("ids", [[[9, 5, 7]], [[11, 12]], [[9, 0, 0], [9, 5, 7]]])
def test_a_model_that_looks_up_a_column_at_a_time_is_refused(ids):
    model = Model(lambda m, ids: m.head(sum(m.words(column) for column in ids.T)))
    with pytest.raises(dcapm.DcapmError, match="one column"):
        dcapm.explain(model, torch.tensor(ids), "ig")


def test_a_transformer_encoder_is_one_function_with_and_without_gradients():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1)
    model = Model(
        lambda m, ids: m.head(m.encoder(m.words(ids), src_key_padding_mask=ids == 0).mean(1)),
        encoder=encoder,
    ).eval()
    result = dcapm.explain(model, IDS, "saliency", 0)
    assert_close(result.score_start, model(IDS)[:, 0].detach())
    assert dcapm.evaluate(model, IDS, result, "deletion")["deletion"].notna().all()
    dcapm.explain(model, IDS, "saliency", precision="mixed")
    assert torch.backends.mha.get_fastpath_enabled()


def test_a_wrapper_keeps_its_models_tokenizer(bert_folder):
    model = hf.AutoModelForSequenceClassification.from_pretrained(bert_folder)
    ids = hf.AutoTokenizer.from_pretrained(bert_folder)(
        "a good film", return_tensors="pt"
    ).input_ids
    found, plain = (dcapm.explain(m, ids, "ig", steps=4) for m in (Wrapper(model), model))
    assert_close(found.attribution, plain.attribution)


def test_a_wrapped_decoder_needs_no_pad_token():
    model = Wrapper(hf.LlamaForSequenceClassification(hf.LlamaConfig(**SMALL)))
    assert_own_score(model, IDS[1:2], model(input_ids=IDS[1:2]))
    assert model.inner.config.pad_token_id is None


def test_a_model_with_its_own_train_is_not_copied():
    class Own(Model):
        def train(self, mode=True):
            return super().train(mode)

    model = Own(lambda m, x: m.head(m.body(x)))
    model.lock = threading.Lock()
    assert_own_score(model, X, model(X))
    assert model.training


def quantised():
    model = nn.Sequential(quantization.QuantStub(), nn.Linear(5, 3))
    model.qconfig = quantization.get_default_qat_qconfig()
    return quantization.prepare_qat(model)


@pytest.mark.filterwarnings("ignore")
def test_layers_that_change_in_eval_mode_are_left_as_they_were():
    with pytest.raises(dcapm.DcapmError, match="no ranges yet"):
        dcapm.explain(observed := quantised(), X, "saliency")
    observed(X * 0.3)
    for model, inputs in ((observed.eval(), X), (Model(words=nn.Embedding(50, 8, 0, 1.0)), IDS)):
        before = {name: value.clone() for name, value in model.state_dict().items()}
        dcapm.explain(model, inputs, "saliency")
        assert_close(dict(model.state_dict()), before, rtol=0, atol=0)


def test_a_module_that_offers_its_embeddings_gets_what_it_takes():
    class Offering(Model):
        def get_input_embeddings(self):
            return self.words

        def forward(self, x, attention_mask=None):
            return self.call(self, x)

    of_ids, of_vectors = Offering(), Offering(lambda m, x: m.head(x.tanh().mean(1)))
    for model in (of_ids, of_vectors):
        assert_own_score(model, IDS, of_ids(IDS), attention_mask=MASK)


@pytest.mark.filterwarnings("ignore")
def test_frozen_and_bounded_programs_give_the_plain_ones_maps():
    model, rows = nn.Sequential(nn.Linear(5, 3)).eval(), torch.export.Dim("rows", min=3, max=16)
    bounded = torch.export.export(model, (X,), dynamic_shapes=({0: rows},))
    for program in (torch.jit.freeze(torch.jit.script(model)), bounded):
        found = dcapm.explain(program, X, "ig", 0).attribution
        assert_close(found, (X * model[0].weight[0]).detach())


def test_an_embedding_that_adds_positions_is_refused():
    class Placed(nn.Embedding):
        def forward(self, ids):
            return super().forward(ids) + torch.arange(ids.shape[1])[:, None]

    with pytest.raises(dcapm.DcapmError, match="at each position"):
        dcapm.explain(Model(words=Placed(50, 8)), IDS, "ig")


def test_two_words_looked_up_by_keyword_are_a_text():
    model = Model(lambda m, ids: m.head(m.words(input=ids).sum(1)), words=nn.Embedding(2, 8))
    assert_own_score(model, ids := torch.tensor([[0, 1, 1, 0]]), model(ids))
