import torch
from torch import nn

from udctoolbox.core.devices import placed


class Aliased(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)
        self.order, self.run = [self.convolution, self.norm], self.apply_layers

    def apply_layers(self, image):
        return self.order[1](self.order[0](image))

    def forward(self, image):
        return self.run(image)


def test_a_placed_model_is_ready_and_the_callers_is_unchanged():
    model, image = Aliased(), torch.rand(2, 3, 8, 8)
    ready = placed(model, "cpu")
    ready.norm.register_forward_hook(lambda *_: None)
    output = ready(image)
    assert model.norm.training and model.convolution.weight.is_contiguous() and not model.norm._forward_hooks
    assert model.norm.num_batches_tracked == 0
    assert ready.convolution.weight.is_contiguous(memory_format=torch.channels_last)
    assert ready.norm.weight.data_ptr() == model.norm.weight.data_ptr()
    assert placed(ready, "cpu") is ready
    torch.testing.assert_close(output, model.eval()(image))
