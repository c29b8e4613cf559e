"""The forward pass of a fake-quantized Linear layer, beside torchao's on the CPU.

Both sides quantize the weight and the input on every call, and give the same bits. asv skips this where torch
or torchao is missing; `make peers` prints a table of CPU times, with one thread on each side.
"""

import copy
import time

from .measuring import matrix, medians, require


def torchao_mxfp4(layer):
    """torchao's own layer for quantization-aware training."""
    from torchao.prototype.qat import MXFakeQuantizeConfig, MXFakeQuantizedLinear

    return MXFakeQuantizedLinear.from_linear(layer, MXFakeQuantizeConfig(), MXFakeQuantizeConfig())


def torchao_nvfp4(layer):
    """Its NVFP4 layer multiplies on a Blackwell GPU only. These are its steps, with a float product."""
    import torch
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

    def fake(x):
        g = per_tensor_amax_to_scale(x.abs().max())
        return NVFP4Tensor.to_nvfp4(x, per_tensor_scale=g).dequantize(x.dtype)

    return lambda x: torch.nn.functional.linear(fake(x), fake(layer.weight), layer.bias)


PEERS = {"mxfp4_rceil": torchao_mxfp4, "nvfp4@torchao-0.18": torchao_nvfp4}


class FakeQuantizedLinear:
    """W4A4 on a square float32 weight. With more tokens, the product that both share counts for more."""

    params = (list(PEERS), [1024, 4096], [16, 128, 1024])
    param_names = ("recipe", "side", "tokens")
    timeout = 300

    def setup(self, recipe, side, tokens):
        require("native")
        try:
            import torchao  # noqa: F401, I001 (first, as it is the likelier to be missing)
            import torch

            from refquant.torch import quantize_model
        except ImportError as error:
            raise NotImplementedError(str(error)) from None
        layer = torch.nn.Linear(side, side, bias=False).requires_grad_(False)
        layer.weight.copy_(torch.from_numpy(matrix(side)))
        self.x = torch.from_numpy(matrix(tokens, columns=side))
        self.plain, self.torchao = layer, PEERS[recipe](layer)
        self.ours = quantize_model(copy.deepcopy(layer), weights=recipe, activations=recipe)
        assert torch.equal(self.ours(self.x), self.torchao(self.x))

    def seconds(self, clock=time.perf_counter):
        layers = {"ours": self.ours, "torchao": self.torchao, "float": self.plain}
        return medians({name: lambda layer=layer: layer(self.x) for name, layer in layers.items()}, 5, clock)

    def time_forward(self, recipe, side, tokens):
        self.ours(self.x)

    def track_times_as_fast_as_torchao(self, recipe, side, tokens):
        seconds = self.seconds()
        return seconds["torchao"] / seconds["ours"]

    track_times_as_fast_as_torchao.unit = "times"


if __name__ == "__main__":
    from itertools import product

    for case in product(*FakeQuantizedLinear.params):
        suite = FakeQuantizedLinear()
        suite.setup(*case)
        seconds = suite.seconds(time.process_time)
        times = ", ".join(f"{name} {1e3 * value:7.1f} ms" for name, value in seconds.items())
        label = "{:25} side {:4}, {:4} tokens".format(*case)
        print(f"{label}: {times}; {seconds['torchao'] / seconds['ours']:4.1f} times as fast", flush=True)
