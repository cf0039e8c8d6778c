"""A pretend GPU: it computes on the CPU, marks the storages that would be on the device, and keeps a GPU's rules.

It shows where tensors are. It says nothing of a real device's kernels, rounding, random numbers, memory or mixed
precision, and it sees only the thread that entered it.
"""

from collections import Counter
from contextlib import contextmanager

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")
# No real device has this number, so a cache that is keyed by a tensor's device never hands ours to a real one.
INDEX = 99

MOVES = {"to", "cpu", "cuda", "type_as"}
# These take tensors from two devices, and the result is where the first is.
CROSSINGS = {"copy_", "view_as", "reshape_as", "expand_as", "__set__", "_has_compatible_shallow_copy_type"}


class DeviceFault(BaseException):
    """What a real device would refuse. It is no `Exception`, so that the code under test cannot swallow it."""


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def is_marked(tensor):
    """The mark is on the storage, so views and parameters share it."""
    return hasattr(tensor.untyped_storage(), "is_on_pretend_device")


class PretendDevice(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        self.rows = Counter()  # that went through dense layers, by the type of device

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, dict(kwargs or {})
        if name in ("device", "_parse_to"):  # these only read a device's name
            return func(*args, **kwargs)
        if name == "__get__" and is_marked(args[0]):
            return self._attribute(func, args[0])
        if name in MOVES:
            return self._move(name, args[0], args[1:], kwargs)

        inputs = tensors_in([args, list(kwargs.values())])
        on_device = self._place_of_result(name, args, inputs)
        if kwargs.get("device") is not None:
            on_device = self._is_ours(kwargs["device"])
            if on_device:
                kwargs["device"] = CPU
            if name in ("as_tensor", "asarray") and inputs and is_marked(inputs[0]) != on_device:
                args = (args[0].clone(), *args[1:])
        if on_device and name in ("numpy", "__array__"):
            raise DeviceFault(f"numpy cannot read a tensor on {self.kind}")
        if on_device and kwargs.get("generator") is not None:
            raise DeviceFault(f"{name} uses a CPU generator for a tensor on {self.kind}")
        if on_device and self.kind == "mps":
            self._refuse_what_mps_lacks(name, args, kwargs)
        if name == "linear":
            self.rows[self.kind if on_device else "cpu"] += args[0].shape[:-1].numel()

        result = func(*args, **kwargs)
        if on_device:
            self._mark(name, result)
        return result

    def _refuse_what_mps_lacks(self, name, args, kwargs):
        """As of torch 2.9, the lowest that we allow."""
        if name == "grid_sample" and kwargs.get("padding_mode", "zeros") != "zeros":
            raise DeviceFault(f"mps has no padding_mode={kwargs['padding_mode']}")
        if name == "batch_norm" and kwargs.get("training") and args[0].ndim == 4 and not args[0].is_contiguous():
            raise DeviceFault("on mps, batch norm's gradients are wrong with channels last")

    def _is_ours(self, device):
        return torch.device(device).type == self.kind

    def _mark(self, name, result):
        for tensor in tensors_in(result):
            if self.kind == "mps" and tensor.dtype == torch.float64:
                raise DeviceFault(f"{name} makes float64, which mps lacks")
            tensor.untyped_storage().is_on_pretend_device = True

    def _attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if name == "device":
            return torch.device(self.kind, INDEX)
        if name in ("is_cpu", "is_cuda", "is_mps"):
            return name == f"is_{self.kind}"
        value = getter(tensor)
        self._mark(name, value)  # a gradient is where its tensor is
        return value

    def _move(self, name, tensor, args, kwargs):
        copy = kwargs.pop("copy", False)
        if name in ("cpu", "cuda"):
            device, dtype, layout = name, None, kwargs.get("memory_format")
        else:
            device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)

        if args and isinstance(args[0], Tensor):
            on_device = is_marked(args[0])
        elif device is None:
            on_device = is_marked(tensor)
        else:
            on_device = self._is_ours(device)
        moved = tensor.to(
            CPU if on_device else device,
            dtype,
            copy=copy or on_device != is_marked(tensor),
            memory_format=layout or torch.preserve_format,
        )
        if on_device:
            self._mark(name, moved)
        return moved

    def _place_of_result(self, name, args, inputs):
        """Whether it is on the device. Refuses inputs that may not meet."""
        if not any(map(is_marked, inputs)):
            return False
        if name in CROSSINGS:
            return is_marked(inputs[0])
        if name in ("__getitem__", "__setitem__"):
            return self._place_of_indexed(name, *args)
        # A lone number on the CPU may join in, but cannot be written to.
        is_in_place = name.endswith("_") and not name.endswith("__")
        if any(tensor.ndim and not is_marked(tensor) for tensor in inputs) or (
            is_in_place and not is_marked(inputs[0])
        ):
            raise DeviceFault(f"{name} mixes tensors on cpu and {self.kind}")
        return True

    def _place_of_indexed(self, name, tensor, index, value=None):
        """Indices may be on the CPU. A slice is filled by a copy, from anywhere; picked places are not."""
        indices = [each for each in tensors_in(index) if each.ndim]
        if not is_marked(tensor) and any(map(is_marked, indices)):
            raise DeviceFault(f"{name} mixes a tensor on cpu and indices on {self.kind}")
        if indices and isinstance(value, Tensor) and value.ndim and is_marked(value) != is_marked(tensor):
            raise DeviceFault(f"{name} mixes tensors on cpu and {self.kind}")
        return is_marked(tensor)


@contextmanager
def pretend(kind):
    """Within the block, the machine has one accelerator: "cuda" or "mps"."""
    with pytest.MonkeyPatch.context() as patch, PretendDevice(kind) as device:
        patch.setattr(torch.backends.mps, "is_available", lambda: kind == "mps")
        patch.setattr(torch.cuda, "is_available", lambda: kind == "cuda")
        patch.setattr(torch.cuda, "device_count", lambda: int(kind == "cuda"))
        patch.setattr(torch.cuda, "set_device", lambda device: None)
        patch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: False)
        patch.setattr("edl.training.cuda_graphs.has_graphs", lambda device: False)  # test_cuda.py has the real ones
        # torch's optimisers ask the driver whether a graph is being captured, in one of these ways.
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
        patch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: None)
        yield device
