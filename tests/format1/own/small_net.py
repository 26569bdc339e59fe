from small_helper import squash
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, 2, 3), nn.Linear(72, 2)

    def forward(self, x):
        return self.head(squash(self.conv(x)).flatten(1))
