"""CUDA graphs for the two fixed parts of a step: the feature layers, and Muon's matrix products.

Python takes longer to launch a small network's kernels than a GPU takes to run them. A graph records the launches once,
and replays them all in one call, with the same results. The rest of `step` stays plain Python, free to be edited.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from edl.models.cifar_layers import Residual, UnitLength
from edl.models.layers import Flatten, SquareRoot

Function = Callable[..., Sequence[Tensor]]  # from tensors to tensors

# Layers that launch the same kernels at every call, and draw no random numbers.
FIXED_LAYERS = {
    *(nn.Sequential, nn.Conv2d, nn.Linear, nn.BatchNorm1d, nn.BatchNorm2d, nn.MaxPool2d, nn.ReLU, nn.SiLU, nn.Flatten),
    *(Flatten, SquareRoot, Residual, UnitLength),
}


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


class Recording:
    """The kernels of one call of a function, and of its backward pass if an input needs a gradient.

    It works in the memory of the tensors that it was recorded with, and each replay overwrites the previous results.
    """

    def __init__(self, function: Function, inputs: Sequence[Tensor]) -> None:
        self.function = function
        self.inputs = [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in inputs]
        self.forward_graph, self.backward_graph = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with torch.enable_grad(), torch.cuda.graph(self.forward_graph, capture_error_mode="thread_local"):
            self.outputs = function(*self.inputs)
        trained = [tensor for tensor in self.inputs if tensor.requires_grad]
        if trained:
            self.output_gradients = [torch.empty_like(output) for output in self.outputs]
            recording = torch.cuda.graph(self.backward_graph, capture_error_mode="thread_local")
            # The activations are retained, so that a step may go backward through them more than once.
            with torch.autocast("cuda", enabled=False), recording:
                # Passing the outputs' gradients as an argument would import sympy, which takes half a second.
                with torch.enable_grad():
                    pairs = zip(self.outputs, self.output_gradients, strict=True)
                    products = [(output * gradient).sum() for output, gradient in pairs]
                self.gradients = torch.autograd.grad(products, trained, retain_graph=True)

    def forward(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        for recorded, given in zip(self.inputs, inputs, strict=True):
            if recorded.data_ptr() != given.data_ptr():
                recorded.data.copy_(given)
        self.forward_graph.replay()
        return self.outputs

    def backward(self, output_gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        for recorded, given in zip(self.output_gradients, output_gradients, strict=True):
            recorded.copy_(given)
        self.backward_graph.replay()
        return self.gradients


class _Replay(torch.autograd.Function):
    """A recording as one operation of autograd. Its results are copies, which a step may keep."""

    @staticmethod
    def forward(context: Any, recording: Recording, *inputs: Tensor) -> tuple[Tensor, ...]:
        context.recording, context.inputs = recording, inputs
        return tuple(output.clone() for output in recording.forward(inputs))

    @staticmethod
    def backward(context: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():  # a gradient that will itself be differentiated cannot come from a replay
            trained = [tensor for tensor in context.inputs if tensor.requires_grad]
            outputs = context.recording.function(*context.inputs)
            gradients = list(torch.autograd.grad(outputs, trained, output_gradients, create_graph=True))
        else:
            gradients = [gradient.clone() for gradient in context.recording.backward(output_gradients)]
        return None, *(gradients.pop(0) if tensor.requires_grad else None for tensor in context.inputs)


class Graphed:
    """A function that is replayed from a graph whenever it is called as it was the first time."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.signature: list[Any] = []
        self.recording: Recording | None = None

    def __call__(self, inputs: Sequence[Tensor], settings: Any = None) -> Sequence[Tensor]:
        """Call the function. `settings` stands for anything else that decides its kernels."""
        signature = [settings, *((tensor.shape, tensor.stride(), tensor.requires_grad) for tensor in inputs)]
        if signature != self.signature:
            self.signature = self.signature or signature
            return self.function(*inputs)  # the first call also sets up the libraries, which a recording cannot
        self.recording = self.recording or Recording(self.function, inputs)
        if torch.is_grad_enabled():
            outputs: Sequence[Tensor] = _Replay.apply(self.recording, *inputs)
            return outputs
        return self.recording.forward(inputs)


class GraphedLayers:
    """Stands in for the `forward` of feature layers. A recording holds one pass, so only a step's first is replayed."""

    def __init__(self, layers: nn.Module) -> None:
        self.layers, self.modules = layers, list(layers.modules())
        self.parameters = dict(layers.named_parameters())
        self.graphed = Graphed(self._with_parameters)
        self.is_available = False

    @contextmanager
    def for_one_step(self) -> Iterator[None]:
        self.is_available = True
        self.layers.forward = self.forward
        try:
            yield
        finally:
            del self.layers.forward

    def forward(self, images: Tensor) -> Tensor:
        has_hooks = any(each._forward_hooks or each._forward_pre_hooks for each in self.modules)  # a replay calls none
        is_plain = torch.is_grad_enabled() and not (has_hooks or images.requires_grad)
        if self.is_available and is_plain and any(each.requires_grad for each in self.parameters.values()):
            self.is_available = False
            settings = [torch.is_autocast_enabled("cuda"), *(each.training for each in self.modules)]
            return self.graphed([images, *self.parameters.values()], settings)[0]
        features: Tensor = type(self.layers).forward(self.layers, images)
        return features

    def _with_parameters(self, images: Tensor, *parameters: Tensor) -> list[Tensor]:
        return [functional_call(self.layers, dict(zip(self.parameters, parameters, strict=True)), (images,))]


def graphed_layers(layers: nn.Module, device: torch.device) -> GraphedLayers | None:
    """Return a stand-in for the layers, if the device has graphs and every layer is known to be safe in one."""
    if has_graphs(device) and all(type(layer) in FIXED_LAYERS for layer in layers.modules()):
        return GraphedLayers(layers)
    return None
