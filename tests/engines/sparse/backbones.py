"""Seeded backbones of many forms, and canvases for them."""

import numpy as np

from pointpillars_trt.engines.onnxruntime import OnnxRuntimeEngine
from pointpillars_trt.graphs.draft import Draft
from pointpillars_trt.graphs.interface import TO_CHANNELS_FIRST, TO_CHANNELS_LAST
from pointpillars_trt.graphs.precision import FLOAT
from pointpillars_trt.model.graph import Tensor


class Backbone:
    """Biases are large, so that an empty canvas has a response, and another at the borders."""

    def __init__(self, rows, columns, channels, seed=0):
        self.shape, self.rng = (rows, columns, channels), np.random.default_rng(seed)
        self.draft = Draft([Tensor("canvas", FLOAT, (None, *self.shape))])
        self.start = self.add("Transpose", ["canvas"], channels, perm=TO_CHANNELS_FIRST)

    def add(self, op, inputs, channels, **attributes):
        """A tensor's name ends in its number of channels."""
        return self.draft.add(op, inputs, f"{op}{len(self.draft.nodes)}.{channels}", **attributes)

    def conv(self, source, outputs, size=3, stride=1, pads=None, relu=True, op="Conv", **more):
        inputs, size = channels_of(source), np.broadcast_to(size, 2)
        shape = (outputs, inputs, *size) if op == "Conv" else (inputs, outputs, *size)
        weight = self.rng.normal(0, (2 / inputs / np.prod(size)) ** 0.5, shape).astype("f4")
        arrays = weight, self.rng.normal(0, 0.3, outputs).astype("f4")
        pads = pads or [*((size - 1) // 2).tolist()] * 2
        name = self.add(op, [source, *arrays], outputs, strides=[stride] * 2, pads=pads, **more)
        return self.add("Relu", [name], outputs) if relu else name

    def neck(self, source, outputs, stride):
        """With its BatchNorm apart, as exporters leave it."""
        name = self.conv(source, outputs, stride, stride, [0] * 4, False, "ConvTranspose")
        factors = self.rng.uniform(0.5, 1.5, (4, outputs)).astype("f4")
        return self.add(
            "Relu", [self.add("BatchNormalization", [name, *factors], outputs)], outputs
        )

    def join(self, *names):
        return self.add("Concat", names, sum(map(channels_of, names)), axis=1)

    def graph(self, last):
        self.draft.add("Transpose", [last], "head", perm=TO_CHANNELS_LAST)
        self.draft.outputs = [Tensor("head", FLOAT, (None, None, None, channels_of(last)))]
        return self.draft.finish("rpn")


def channels_of(name):
    return int(name.rpartition(".")[2])


def usual(rows=24, columns=40, channels=16):
    """Three blocks, the first padded by a layer of its own, with necks and an anchor head."""
    net = Backbone(rows, columns, channels)
    padded = net.add("Pad", [net.start, np.array([0, 0, 1, 1] * 2)], channels)
    first = net.conv(net.conv(padded, 32, stride=2, pads=[0] * 4), 32)
    second = net.conv(net.conv(first, 48, stride=2), 48)
    third = net.conv(second, 128, stride=2)
    necks = net.neck(first, 16, 1), net.neck(second, 24, 2), net.neck(third, 16, 4)
    return net.graph(net.conv(net.join(*necks), 20, 1, relu=False))


def coarse(rows, columns, channels=32):
    """A head at the second block's resolution, so that one neck shrinks its map."""
    net = Backbone(rows, columns, channels)
    first = net.conv(net.start, 16, stride=2)
    second = net.conv(first, 16, stride=2)
    third = net.conv(second, 16, stride=2)
    necks = net.conv(first, 16, 2, 2), net.neck(second, 16, 1), net.neck(third, 24, 2)
    return net.graph(net.conv(net.join(*necks), 12, 1, relu=False))


def wide(rows, columns, outputs, channels=16):
    """With channels in 64s, which Hopper has kernels of its own for."""
    net = Backbone(rows, columns, channels)
    first = net.conv(net.conv(net.start, 64, stride=2), 64)
    second = net.conv(net.conv(first, 192, stride=2, pads=[0, 0, 1, 1]), 128, relu=False)
    necks = net.neck(first, 64, 1), net.neck(second, 128, 2)
    return net.graph(net.conv(net.join(*necks), outputs, 1, relu=False))


def branching(rows=20, columns=36, channels=6):
    """Odd widths, a neck that shrinks its map, a shared convolution, and branches."""
    net = Backbone(rows, columns, channels)
    first = net.conv(net.conv(net.start, 5, 1), 16, (1, 3))
    second = net.conv(first, 16, stride=2, pads=[0, 0, 1, 1])
    third = net.neck(net.conv(second, 7, stride=2), 32, 2)
    shared = net.conv(net.join(net.conv(first, 16, 2, 2), second, third), 16)
    return net.graph(net.join(*(net.conv(shared, width, relu=False) for width in (1, 3))))


def canvases(graph, *counts, seed=0):
    """For each count, a canvas with so many pillars, and their cells."""
    rng = np.random.default_rng(seed)
    rows, columns, channels = (
        a.dim_value for a in graph.graph.input[0].type.tensor_type.shape.dim[1:]
    )
    for count in counts:
        canvas, cells = np.zeros((rows * columns, channels), "f4"), rng.permutation(rows * columns)
        canvas[cells[:count]] = rng.random(canvas[:count].shape)
        yield canvas.reshape(rows, columns, channels), cells[:count].astype(np.int32)


def dense(graph):
    """The function that the graph is, on ONNX Runtime."""
    engine = OnnxRuntimeEngine(graph, threads=1)
    return lambda canvas: engine.run({"canvas": canvas[None]})["head"][0]
