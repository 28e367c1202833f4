"""Three small trainings on synthetic data. Each gives a function that makes one step, and waits for its loss."""

from collections.abc import Callable

import torch
from torch import nn

CLASSES = 100
Batch = tuple[torch.Tensor, torch.Tensor]
Step = Callable[[], float]


def use_one_thread() -> None:
    torch.set_num_threads(1)


def loader_cnn(device: str, scale: int) -> Step:
    """One thread makes each batch on the CPU, so the GPU mostly waits."""
    return _stepper(_cnn(32, layers=3), lambda: _images(128 // scale, 96 // scale), device)


def saturating_cnn(device: str, scale: int) -> Step:
    """Its one batch stays on the GPU, and its kernels are long."""
    images, labels = (part.to(device) for part in _images(64 // scale, 128 // scale))
    return _stepper(_cnn(128 // scale, layers=8), lambda: (images, labels), device)


def transformer(device: str, scale: int) -> Step:
    """Many short kernels."""
    width, length, size = 256 // scale, 128 // scale, 32 // scale
    layer = nn.TransformerEncoderLayer(width, nhead=4, dim_feedforward=4 * width, batch_first=True)
    encoder = nn.TransformerEncoder(layer, num_layers=4, enable_nested_tensor=False)
    model = nn.Sequential(nn.Embedding(CLASSES, width), encoder, nn.Linear(width, CLASSES), nn.Flatten(0, 1))

    def batch() -> Batch:
        tokens = torch.randint(CLASSES, (size, length))
        return tokens, tokens.roll(1, dims=1).flatten()

    return _stepper(model, batch, device)


def _cnn(channels: int, layers: int) -> nn.Module:
    blocks: list[nn.Module] = [nn.Conv2d(3, channels, 3, stride=2, padding=1)]
    for _ in range(layers):
        blocks += [nn.Conv2d(channels, channels, 3, padding=1), nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES))


def _images(count: int, side: int) -> Batch:
    return torch.randn(count, 3, side, side), torch.randint(CLASSES, (count,))


def _stepper(model: nn.Module, batch: Callable[[], Batch], device: str) -> Step:
    model.to(device)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)

    def step() -> float:
        inputs, labels = batch()
        loss = nn.functional.cross_entropy(model(inputs.to(device)), labels.to(device))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.item()

    return step
