"""Trains a small network of xkern's layers on scikit-learn's digits. Every run ends with the same weights."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import xkern.torch as xt


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = xt.LocallyConnected2d(1, 16, input_size=12, kernel_size=5)
        self.norm = xt.LocalResponseNorm(5, alpha=1.0)
        self.second = xt.LocallyConnected2d(16, 16, input_size=8, kernel_size=3, stride=2, padding=1)
        # A filter as large as its input is a dense layer, and unlike torch's it sums in one order at any thread count.
        self.head = xt.LocallyConnected2d(16, 10, input_size=4, kernel_size=4)

    def forward(self, digits):
        x = xt.interpolate(digits, size=12, mode="bilinear")
        x = self.norm(self.first(x).relu())
        return self.head(self.second(x).relu()).flatten(1)


def train(epochs=12, seed=0):
    """The trained network, and its accuracy on the quarter of the digits that it did not see."""
    torch.manual_seed(seed)
    digits = load_digits()
    images, labels = torch.tensor(digits.images[:, None] / 8 - 0.6, dtype=torch.float32), torch.tensor(digits.target)
    held_out, seen = torch.randperm(len(labels)).tensor_split([len(labels) // 4])

    network = Network()
    optimiser = torch.optim.Adam(network.parameters(), lr=3e-3)
    for _ in range(epochs):
        for batch in seen[torch.randperm(len(seen))].split(32):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch], label_smoothing=0.1).backward()
            optimiser.step()
    with torch.no_grad():
        return network, (network(images[held_out]).argmax(1) == labels[held_out]).float().mean().item()


if __name__ == "__main__":
    print(f"held-out accuracy: {train()[1]:.1%}")
