"""SmoothGrad's counter-based noise."""

import pytest
import torch
from scipy import stats
from torch import nn

from dcapm.batch import Setting
from dcapm.classifier import Classifier
from dcapm.inputs import Further, make_batch
from dcapm.methods._noise import noise_for


def drawn(inputs, rows, numbers, mask=None):
    batch = make_batch(Classifier(nn.Identity()), inputs, Setting(0), 0, further=Further(mask))
    return noise_for(batch)(torch.tensor(rows), torch.tensor(numbers))


@pytest.fixture(scope="module")
def noise():
    """Four draws for each of three samples."""
    inputs = torch.arange(3.0)[:, None].expand(3, 2**16)
    return drawn(inputs, [0, 1, 2] * 4, sorted([0, 1, 2, 3] * 3)).double()


def test_it_is_standard_normal(noise):
    assert stats.kstest(noise.flatten(), "norm").pvalue > 1e-3


@pytest.mark.parametrize("power", [1, 2])
def test_samples_draws_and_neighbours_are_uncorrelated(noise, power):
    series = torch.cat([noise, *(noise[:2].roll(lag, 1) for lag in (1, 2, 224, 256))]) ** power
    assert series.corrcoef().fill_diagonal_(0).abs().max() < 4.5 / 2**8  # standard errors


def test_a_draw_depends_on_no_batch_padding_or_precision():
    texts, mask = torch.randn(2, 5, 4), torch.tensor([[1, 1, 1, 1, 1], [0, 1, 1, 1, 0]])
    together = drawn(texts, [0, 1, 1], [7, 3, 7], mask)
    alone = drawn(texts[1:, 1:4].double(), [0], [7], torch.ones(1, 3))
    torch.testing.assert_close(together[2, 1:4], alone[0].float())
    assert not together[2, [0, 4]].any()
