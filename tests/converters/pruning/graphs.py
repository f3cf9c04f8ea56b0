"""Small detectors whose channels are known: some dead, some copies of others."""

import numpy as np
import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.running import Reference
from edgesdk.heads.anchor_free import AnchorFree
from edgesdk.heads.grid import Level

SIZE = 32
HEAD = AnchorFree(num_classes=2, levels=(Level(2, "scores", "boxes"),), bins=4)


def pictures(count=24, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 3, SIZE, SIZE), np.uint8)


def outputs(model, seed=1):
    run = Reference(model)
    return np.array([np.concatenate([*run(picture[None]).values()], axis=None) for picture in pictures(4, seed)])


class Maker:
    """Every map between its blocks has `width` channels. With `spare`, only the first 8 of a layer's are of use."""

    def __init__(self, width=16, spare=None, seed=0):
        self.new, self.width, self.spare, self.random = Builder("test/"), width, spare, np.random.default_rng(seed)

    def weights(self, outputs, *shape):
        weights = self.random.normal(0, 1.5 / np.sqrt(np.prod(shape)), (outputs, *shape))
        if self.spare and not outputs % self.width:
            weights = weights.reshape(-1, self.width, *shape)
            weights[:, 8:] = 0 if self.spare == "dead" else weights[:, np.arange(self.width - 8) % 8]
        return weights.reshape(outputs, *shape)

    def conv(self, x, inputs=1, outputs=1, kernel=1, **options):
        """Widths are in multiples of `width`."""
        weights = self.weights(outputs * self.width, inputs * self.width, kernel, kernel)
        return self.silu(self.new.Conv(x, weights, self.weights(len(weights)), pads=[kernel // 2] * 4, **options))

    def silu(self, x):
        return self.new.Mul(x, self.new.Sigmoid(x))

    def residual(self, x):
        return self.new.Add(x, self.conv(self.conv(x, kernel=3)))

    def split(self, x):
        first, second = self.new.several("Split", 2, self.conv(x, outputs=2), [self.width] * 2, axis=1)
        return self.conv(self.new.Concat(first, second, self.residual(second), axis=1), inputs=3)

    def sliced(self, x):
        both = self.conv(x, outputs=2)
        first, second = self.new.Slice(both, [0], [self.width], [1]), self.new.Slice(both, [-self.width], [99], [-3])
        return self.conv(self.new.Concat(self.conv(first), second, axis=1), inputs=2)

    def pooled(self, x):
        pool = self.new.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4)
        return self.conv(self.new.Concat(x, pool, axis=1), inputs=2)

    def gated(self, x):
        """As gnConv."""
        spread = self.new.Conv(self.conv(x), self.weights(self.width, 1, 3, 3), group=self.width, pads=[1] * 4)
        return self.new.Mul(self.new.Mul(self.conv(x), self.new.Sigmoid(spread)), self.weights(self.width, 1, 1))

    def resized(self, x):
        small = self.conv(x, kernel=3, strides=[2, 2])
        return self.new.Add(x, self.new.Resize(small, None, None, [1, self.width, SIZE // 2, SIZE // 2]))

    def enlarged(self, x):
        weights = self.weights(self.width, self.width, 2, 2).swapaxes(0, 1)
        return self.new.ConvTranspose(self.conv(x, kernel=3, strides=[2, 2]), weights, strides=[2, 2])

    def space_to_depth(self, x):
        corners = [self.new.Slice(x, [row, column], [99, 99], [2, 3], [2, 2]) for row in (0, 1) for column in (0, 1)]
        small = self.conv(self.new.Concat(*corners, axis=1), inputs=4)
        return self.new.Resize(small, None, np.array([1.0, 1, 2, 2]))

    def attention(self, x):
        """Pruning cannot follow its channels."""
        rows = self.new.Reshape(self.conv(x), [1, self.width, -1])
        likeness = self.new.Softmax(self.new.MatMul(rows, self.new.Transpose(rows, perm=[0, 2, 1])))
        return self.conv(self.new.Reshape(self.new.MatMul(likeness, rows), [1, self.width, SIZE // 2, -1]))

    def detector(self, blocks):
        new, pixels = self.new, ir.val("pixels", ir.DataType.UINT8, (1, 3, SIZE, SIZE))
        x = new.Sub(new.Mul(new.Cast(pixels, to=ir.DataType.FLOAT), 1 / 128), 1.0)
        x = self.silu(new.Conv(x, self.weights(self.width, 3, 3, 3), strides=[2, 2], pads=[1] * 4))
        for block in blocks:
            x = getattr(self, block)(x)
        ends = {
            name: self.random.normal(0, 0.3, (count, self.width, 1, 1))
            for name, count in (("scores", 2), ("boxes", 16))
        }
        return new.model([pixels], {name: new.Conv(x, weights) for name, weights in ends.items()})


FOLLOWED = ("residual", "split", "sliced", "pooled", "gated", "resized", "enlarged", "space_to_depth")
