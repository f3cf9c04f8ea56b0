"""Untrained networks in which every block matters.

Freshly built, a network's activations die out with depth and its batch norms are identities, so a converter could
drop whole blocks unnoticed.
"""

import torch
from torch import nn

from edgesdk.bundle.probe import probe_pixels
from edgesdk.synthetic import steel_strip
from edgesdk.zoo import build
from edgesdk.zoo.blocks import WeightedFusion


def shake(module, example, seed=0):
    """Give any module random gains and fusion weights, and batch statistics near those of `example`. In place."""
    generator = torch.Generator().manual_seed(seed)
    norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]

    def measure(norm, inputs):
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3))
        # Small maps are nearly constant after pooling. Blowing them up would make FP32 itself miss the tolerances.
        variance = variance + 0.1 * inputs[0].square().mean()
        norm.running_mean.copy_(mean + 0.1 * variance.sqrt() * torch.randn(mean.shape, generator=generator))
        norm.running_var.copy_(variance * torch.empty_like(variance).uniform_(0.8, 1.25, generator=generator))

    with torch.no_grad():
        for norm in norms:
            norm.weight.uniform_(0.6, 1.2, generator=generator)
            norm.bias.normal_(0.5, 0.4, generator=generator)
        for layer in module.modules():
            if isinstance(layer, WeightedFusion):
                layer.weights.uniform_(0.3, 2.0, generator=generator)
        hooks = [norm.register_forward_pre_hook(measure) for norm in norms]
        module.eval()(example)
    for hook in hooks:
        hook.remove()
    return module


def example_images(width, height):
    """The probe that verification uses, and a dark and a bright synthetic frame, as a float batch."""
    strip = torch.from_numpy(steel_strip(width, height, defects=6).image).expand(3, -1, -1) / 255
    return torch.stack([torch.tensor(probe_pixels((3, height, width))) / 255, strip - 0.25, strip + 0.2]).clamp(0, 1)


def shaken_network(name, num_classes=3, *, size=(160, 96), seed=0, **scale):
    """A zoo network, in eval mode, that finds some boxes in any frame of `size`."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = build(name, num_classes, **scale)
    network.imgsz = max(size)
    images = example_images(*size)
    shake(network, images, seed)
    with torch.no_grad():
        maps = network.neck(network.backbone(images))
        for convolution, features in zip(network.head.convolutions, maps, strict=True):
            # Logits of unit spread, around values that let a few cells in a hundred through.
            deviation, mean = torch.std_mean(convolution(features) - convolution.bias[:, None, None], (0, 2, 3))
            convolution.weight /= deviation[:, None, None, None]
            convolution.bias.copy_(-mean / deviation)
            convolution.bias.view(3, -1)[:, 4] -= 2.5
    if network.second_stage is not None:
        side = network.second_stage.crop_rules["size"]
        shake(network.second_stage, 4 * example_images(side, side) - 2, seed)
    return network
