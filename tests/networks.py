"""Small networks, some with the habits that break attribution libraries."""

import torch
from torch import nn


class Awkward(nn.Module):
    """In-place and shared ReLUs, `+=`, an unused layer, a discarded branch, dropout and `.view`."""

    def __init__(self, classes=4, shift=2.0):
        super().__init__()
        self.stem, self.norm = nn.Conv2d(3, 6, 3, padding=1), nn.BatchNorm2d(6)
        self.block = nn.Conv2d(6, 6, 3, padding=1)
        self.discarded, self.unused = nn.Conv2d(6, 2, 1), nn.Conv2d(6, 2, 1)
        self.relu, self.dropout = nn.ReLU(inplace=True), nn.Dropout()
        self.pool, self.head = nn.AdaptiveAvgPool2d(2), nn.Linear(24, classes)
        with torch.no_grad():
            for statistic in (self.norm.running_mean, self.norm.bias):
                statistic.normal_(0, 0.3)
            for statistic in (self.norm.running_var, self.norm.weight):
                statistic.uniform_(0.5, 1.5)
            self.head.weight *= 6
            self.head.bias += shift

    def forward(self, x):
        x = self.relu(self.norm(self.stem(x)))
        y = self.block(x)
        y += x
        y = self.relu(y)
        self.discarded(y)
        return self.head(self.dropout(self.pool(y).view(len(y), -1)))


class Linear(nn.Module):
    """Logit c is sum(weights[c] * x) + bias[c]."""

    def __init__(self, weights, bias=0.0):
        super().__init__()
        self.weights = nn.Parameter(torch.as_tensor(weights, dtype=torch.float64))
        self.bias = torch.as_tensor(bias, dtype=torch.float64)

    def forward(self, x):
        return x.flatten(1) @ self.weights.flatten(1).T + self.bias


class Function(nn.Module):
    """Logits (f(x), -100)."""

    def __init__(self, f):
        super().__init__()
        self.f = f

    def forward(self, x):
        value = self.f(x)
        return torch.stack([value, torch.full_like(value, -100)], 1)


def mlp(features=5):
    network = nn.Sequential(nn.Linear(features, 8), nn.Tanh(), nn.Linear(8, 3))
    network[2].bias.data += 1
    return network.double()


def tiny_bert(vocabulary=30):
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(
        vocab_size=vocabulary,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        initializer_range=0.4,
        id2label={0: "NEGATIVE", 1: "POSITIVE"},
    )
    network = BertForSequenceClassification(config)
    network.classifier.bias.data += 3
    return network


def convolutional(axes):
    """For signals or volumes of two channels."""
    conv, norm, pool, mean = (
        getattr(nn, f"{name}{axes}d")
        for name in ("Conv", "BatchNorm", "MaxPool", "AdaptiveAvgPool")
    )
    layers = [conv(2, 6, 3, padding=1), norm(6), nn.ReLU(), pool(2), conv(6, 8, 3, padding=1)]
    network = nn.Sequential(*layers, nn.ReLU(), mean(1), nn.Flatten(), nn.Linear(8, 3)).double()
    with torch.no_grad():
        network[-1].weight.mul_(20)
        network[-1].bias.add_(3)
    return network
