import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from udctoolbox.training.muon import ConvMuon


@given(st.integers(4, 12), st.integers(6, 12))
def test_a_step_follows_the_gradients_singular_vectors_with_about_equal_lengths(outputs, inputs):
    weight = torch.zeros(outputs, inputs, 3, 3).to(memory_format=torch.channels_last).requires_grad_()
    weight.grad = torch.randn(weight.shape) * torch.linspace(1, 10, outputs).view(-1, 1, 1, 1)
    ConvMuon([weight], lr=1.0).step()
    left, _, right = torch.linalg.svd(weight.grad.flatten(1), full_matrices=False)
    lengths = left.T @ -weight.detach().flatten(1) @ right.T / (0.2 * (9 * inputs) ** 0.5)
    assert (lengths - torch.eye(outputs)).abs().max() < 0.4


def test_it_fits_weights_and_biases():
    layer, inputs = torch.nn.Linear(3, 2), torch.randn(64, 3)
    optimizer = ConvMuon(layer.parameters())
    for step in range(300):
        optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / 300)
        (layer(inputs) - inputs[:, :2] - 1).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    assert layer.bias.tolist() == pytest.approx([1, 1], abs=0.02)
    assert (layer.weight - torch.eye(2, 3)).abs().max() < 0.02
