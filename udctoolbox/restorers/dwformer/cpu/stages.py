"""A stage of DWFormer for training on a CPU: the kernels of ``crops`` as one differentiable function.

The algebra between the kernels is in numpy, with its gradients written out. Autograd would take as long over these
small arrays as the kernels take over small crops.
"""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from scipy.special import expit
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

from udctoolbox.restorers.dwformer.cpu import crops
from udctoolbox.restorers.dwformer.cpu.crop_layout import Layout
from udctoolbox.restorers.dwformer.cpu.lanes import LANES
from udctoolbox.restorers.dwformer.cpu.parts import LOWEST, RUN, Layer
from udctoolbox.restorers.dwformer.cpu.sharing import merge_softmax

Gradients = dict[Tensor, ndarray]


def run_stage(blocks: Any, z: Tensor) -> Tensor:
    """What ``blocks(z)`` gives. Sizes that do not fill the lanes exactly are left to the plain blocks."""
    layout = Layout.fitting(z.shape)
    return _Stage.apply(layout, blocks, z, *blocks.parameters()) if layout else blocks(z)


class _Stage(Function):
    @staticmethod
    def forward(ctx: Any, layout: Layout, blocks: Any, batch: Tensor, *parameters: Tensor) -> Tensor:
        ctx.layout, ctx.blocks, ctx.parameters = layout, [_Block(layout, block) for block in blocks], parameters
        maps, mixed = [layout.cut(batch)], layout.map()
        for block in ctx.blocks:
            maps += block.forward(maps[-1], mixed)
        ctx.save_for_backward(*map(torch.from_numpy, maps[:-1]))
        return layout.join(maps[-1])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, arriving: Tensor) -> tuple[Tensor | None, ...]:
        layout, maps = ctx.layout, [saved.numpy() for saved in ctx.saved_tensors]
        gradient, spares = layout.cut(arriving), (layout.map(), layout.map())
        found: Gradients = {}
        for index in reversed(range(len(ctx.blocks))):
            found |= ctx.blocks[index].backward(gradient, *maps[3 * index : 3 * index + 3], *spares)
        shaped = (torch.from_numpy(found[parameter].reshape(parameter.shape)) for parameter in ctx.parameters)
        return None, None, layout.join(gradient), *shaped


def _matrix(layer: Any) -> ndarray:
    return layer.weight.detach().numpy().reshape(len(layer.weight), -1)


def _vector(tensor: Tensor) -> ndarray:
    return tensor.detach().numpy()


class _Normalised:
    """A layer that does the work of the BatchNorm before it, so that no normalised copy is made."""

    def __init__(self, layout: Layout, norm: Any, layer: Any, features: ndarray) -> None:
        self.layout, self.norm, self.plain, self.live = layout, norm, layer, norm.training
        if self.live:
            sums, count = layout.sums(2, layout.channels, LANES), layout.pixels * LANES
            layout.run(crops.moments, [sums], features)
            mean, square = sums.sum((0, 3), np.float64) / count
            own_variance = np.maximum(square - mean**2, 0)
            norm.num_batches_tracked.add_(1)
            momentum = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
            for running, value in ((norm.running_mean, mean), (norm.running_var, own_variance * count / (count - 1))):
                running.lerp_(torch.from_numpy(value).float(), momentum)
            self.mean, variance = mean.astype(np.float32), own_variance.astype(np.float32)
        else:
            self.mean, variance = _vector(norm.running_mean), _vector(norm.running_var)
        self.inverse = (variance + norm.eps) ** -0.5
        self.scale = _vector(norm.weight) * self.inverse
        self.shift = _vector(norm.bias) - self.mean * self.scale
        self.weight = _matrix(layer) * self.scale
        self.layer = layout.layer(self.weight, _vector(layer.bias) + _matrix(layer) @ self.shift)

    def backward(self, for_weight: ndarray, for_bias: ndarray, gradient: ndarray, features: ndarray) -> Gradients:
        """From the gradients of the folded weight and bias. What the statistics pass on is added to ``gradient``."""
        weight = _matrix(self.plain)
        for_shift = for_bias @ weight
        for_scale = (for_weight * weight).sum(0) - self.mean * for_shift
        if self.live:
            slope = -for_scale * self.scale * self.inverse**2
            line = np.stack([-self.scale * for_shift - slope * self.mean, slope]) / (self.layout.pixels * LANES)
            self.layout.queue(crops.add_line, [], gradient, features, line)
        return {
            self.plain.weight: for_weight * self.scale + np.outer(for_bias, self.shift),
            self.plain.bias: for_bias,
            self.norm.weight: for_scale * self.inverse,
            self.norm.bias: for_shift,
        }


class _Attention:
    """ACA's gate for each crop."""

    def __init__(self, layout: Layout, plain: Any, hidden: ndarray) -> None:
        self.layout, self.plain, self.score = layout, plain, _matrix(plain.score)[0]
        sums, rows = layout.sums(layout.groups, layout.channels + 2, LANES), layout.groups * layout.height
        sums[:, :, -1] = LOWEST
        scratch = [layout.room(name, layout.columns) for name in ("weights", "zeros")]
        layout.run(crops.pool, [sums, *scratch], hidden.reshape(rows, -1, *hidden.shape[1:]), self.score, items=rows)
        self.mean, self.log_sum = merge_softmax(layout.to_crops(sums))
        self.inner = np.maximum(self.mean @ _matrix(plain.excite[0]).T, 0)
        self.gate = expit(self.inner @ _matrix(plain.excite[2]).T)

    def backward(self, for_gate: ndarray, gradient: ndarray, hidden: ndarray) -> Gradients:
        """What the gate passes on is added to ``gradient``."""
        layout, first, second = self.layout, self.plain.excite[0], self.plain.excite[2]
        for_outer = for_gate * self.gate * (1 - self.gate)
        for_inner = for_outer @ _matrix(second) * (self.inner > 0)
        for_mean, sums = for_inner @ _matrix(first), layout.sums(layout.channels, LANES)
        facts = np.concatenate([for_mean, -(for_mean * self.mean).sum(1, keepdims=True), -self.log_sum], 1)
        layout.run(crops.pool_back, [sums], gradient, hidden, self.score, layout.to_lanes(facts))
        return {
            first.weight: for_inner.T @ self.mean,
            second.weight: for_outer.T @ self.inner,
            self.plain.score.weight: sums.sum((0, 2)),
            self.plain.score.bias: np.zeros(1, np.float32),  # a softmax ignores it
        }


class _Block:
    """Eq. 9."""

    def __init__(self, layout: Layout, plain: Any) -> None:
        self.layout, self.plain = layout, plain
        self.taps = Layer(_matrix(plain.mix[1]).reshape(-1, 5, 5), _vector(plain.mix[1].bias))
        self.ones = np.ones((layout.groups, layout.channels, LANES), np.float32)
        self.plane = (2, layout.height + 8, layout.columns + 8 + RUN)

    def forward(self, z: ndarray, mixed: ndarray) -> list[ndarray]:
        """The depth-wise layer's output, the MLP's input and the block's output. ``mixed`` is scratch."""
        layout, plain, width = self.layout, self.plain, self.layout.channels
        hidden, middle, output = layout.map(), layout.map(), layout.map()
        self.mix = _Normalised(layout, plain.norm1, plain.mix[0], z)
        self._gated(mixed, z, self.ones, z[:0], self.mix.layer)
        maps = map(layout.grid, (hidden, mixed))
        planes = layout.room("planes", *self.plane)
        layout.run(crops.depthwise, [planes], *maps, self.taps, layout.edges, items=layout.groups * width)
        self.attention = _Attention(layout, plain.attention, hidden)
        self.gate = layout.to_lanes(self.attention.gate)
        project = layout.layer(_matrix(plain.project), _vector(plain.project.bias))
        self._gated(middle, hidden, self.gate, z, project)
        self.expand = _Normalised(layout, plain.norm2, plain.mlp[0], middle)
        contract = layout.layer(_matrix(plain.mlp[2]), _vector(plain.mlp[2].bias))
        scratch = [layout.inputs("pixel", width), layout.inputs("wide", len(self.expand.weight))]
        layout.queue(crops.mlp, scratch, output, middle, self.expand.layer, contract)
        return [hidden, middle, output]

    def backward(
        self, gradient: ndarray, z: ndarray, hidden: ndarray, middle: ndarray, inner: ndarray, mixed: ndarray
    ) -> Gradients:
        """Turn the output's ``gradient`` into the input's, in place. ``inner`` and ``mixed`` are scratch."""
        layout, plain = self.layout, self.plain
        found = self._mlp_back(gradient, middle)
        for_weight, for_bias, for_gate = self._gated_back(
            inner, False, gradient, hidden, self.gate, _matrix(plain.project)
        )
        found |= {plain.project.weight: for_weight, plain.project.bias: for_bias}
        self._gated(mixed, z, self.ones, z[:0], self.mix.layer)
        found |= self.attention.backward(layout.to_crops(for_gate).sum(2), inner, hidden)
        sums, planes = layout.sums(layout.channels, 26), layout.room("planes of gradients", *self.plane)
        shared = *map(layout.grid, (inner, hidden, mixed)), self.taps.weight[:, ::-1, ::-1].copy(), layout.edges
        layout.run(crops.depthwise_back, [sums, planes], *shared, items=layout.groups * layout.channels)
        found |= {plain.mix[1].weight: sums[..., :25].sum(0), plain.mix[1].bias: sums[..., 25].sum(0)}
        for_weight, for_bias, _ = self._gated_back(gradient, True, inner, z, self.ones, self.mix.weight)
        return found | self.mix.backward(for_weight, for_bias, gradient, z)

    def _gated(self, *arguments: Any) -> None:
        self.layout.queue(crops.gated, [self.layout.inputs("pixel", self.layout.channels)], *arguments)

    def _gated_back(
        self, result: ndarray, onto: bool, gradient: ndarray, features: ndarray, gate: ndarray, weight: ndarray
    ) -> tuple[ndarray, ndarray, ndarray]:
        layout, width = self.layout, self.layout.channels
        sums = layout.sums(width, width), layout.sums(width, LANES), layout.sums(*gate.shape)
        own = *sums, layout.inputs("pixel", width), layout.chunks("narrow", width)
        layout.run(crops.gated_back, own, result, onto, gradient, features, gate, layout.layer(weight.T))
        return sums[0].sum(0), sums[1].sum((0, 2)), sums[2]

    def _mlp_back(self, gradient: ndarray, middle: ndarray) -> Gradients:
        layout, contract, (wide, width) = self.layout, self.plain.mlp[2], self.expand.weight.shape
        sums = layout.sums(2, wide, width), layout.sums(wide, LANES), layout.sums(width, LANES)
        chunks = layout.chunks("narrow", width), layout.chunks("inside", wide)
        own = *sums, layout.inputs("pixel", 2, width), layout.inputs("wide", wide), *chunks
        layers = self.expand.layer, layout.layer(_matrix(contract).T), layout.layer(self.expand.weight.T)
        layout.run(crops.mlp_back, own, gradient, middle, layers)
        for_expand, for_contract = sums[0].sum(0)
        found = self.expand.backward(for_expand, sums[1].sum((0, 2)), gradient, middle)
        return found | {contract.weight: for_contract.T.copy(), contract.bias: sums[2].sum((0, 2))}
