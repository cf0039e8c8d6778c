"""Choosing the device and precision, and tuning the process for them."""

import os
import re
import shutil
import subprocess
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch.backends import cudnn

from edl.console import warn
from edl.errors import RunError, UserError
from edl.parallel import usable_cores

PRECISIONS = ("float32", "auto", "bfloat16")
INSTALL_ADVICE = "Install the build of torch that pytorch.org/get-started lists for this GPU and its driver"


def choose_device(name: str) -> torch.device:
    """Return the device of this name, or refuse one that cannot be used. Also limit threads to the usable cores."""
    _limit_threads()
    if name == "auto":
        return _best_device()
    if name.startswith("cuda:") and _has_other_ranks():
        raise UserError(f"device={name} would put every rank on one GPU. Use device=cuda, and CUDA_VISIBLE_DEVICES.")
    device = _own_gpu() if name == "cuda" else torch.device(name)
    if device.type == "cuda":
        fault = _cuda_fault(device)
        if fault:
            needs_other_build = _has_gpu() and "sees" not in fault  # "torch sees N devices" means a wrong index
            cure = f"{INSTALL_ADVICE}, or use" if needs_other_build else "Use device=auto or"
            raise UserError(f"device={name} is not available: {fault}. {cure} device=cpu.")
    if device.type == "mps":
        fault = _mps_fault()
        if fault:
            raise UserError(f"device=mps is not available: {fault}. Use device=auto or device=cpu.")
    return device


def _best_device() -> torch.device:
    """Return the first of CUDA, MPS and the CPU that works, and warn of a GPU that cannot be used."""
    fault = _cuda_fault(_own_gpu())
    if not fault:
        return _own_gpu()
    if _has_gpu():
        warn(f"The GPU is not used: {fault}. {INSTALL_ADVICE}, or set the device to cpu.")
    if torch.backends.mps.is_available():
        fault = _mps_fault()
        if not fault:
            return torch.device("mps")
        warn(f"The GPU is not used: {fault}. Using the CPU instead.")
    return torch.device("cpu")


def _has_other_ranks() -> bool:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1


def _own_gpu() -> torch.device:
    """Return the CUDA device of this process's local rank."""
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))


def _cuda_fault(device: torch.device) -> str | None:
    """Return why this CUDA device cannot be used, or None if it can."""
    with warnings.catch_warnings(action="ignore"):  # torch's warnings would repeat our message at length
        if not torch.cuda.is_available():
            if torch.backends.cuda.is_built():
                return "torch finds no driver that it can use"
            return "this torch is for CPUs only"
        count = torch.cuda.device_count()
        if device.index >= count:
            if _has_other_ranks():  # ranks on different kinds of device would wait for each other for ever
                raise UserError(f"There are more ranks than the {count} GPUs. Start fewer, or use device=cpu.")
            return f"torch sees {count} CUDA devices"
        return _kernel_fault(device)


def _mps_fault() -> str | None:
    """Return why MPS cannot be used, or None if it can."""
    if not torch.backends.mps.is_available():
        return "this machine has none"
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        return "torch cannot join ranks on MPS"
    return _kernel_fault(torch.device("mps"))


def _kernel_fault(device: torch.device) -> str | None:
    try:
        _run_a_kernel(device)
    except RuntimeError as error:
        return f"this torch cannot run on it ({str(error).splitlines()[0]})"
    return None


def _run_a_kernel(device: torch.device) -> None:
    """Try the device. `is_available` is true even for a GPU that is virtual, or too old or new for this torch."""
    torch.ones(1, device=device).sum().item()


def _has_gpu() -> bool:
    """Return whether the machine has a visible NVIDIA GPU, even one that torch cannot use."""
    if torch.cuda.is_available():
        return True
    nvidia_smi = shutil.which("nvidia-smi")
    if not nvidia_smi or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return subprocess.run([nvidia_smi, "-L"], capture_output=True, check=False).stdout.startswith(b"GPU")


def _limit_threads() -> None:
    """Limit torch's threads to the usable cores. It counts the machine's, of which a container may get only a few."""
    is_set_by_user = "OMP_NUM_THREADS" in os.environ or "MKL_NUM_THREADS" in os.environ
    if not is_set_by_user and torch.get_num_threads() > usable_cores():
        torch.set_num_threads(usable_cores())


@contextmanager
def memory_explained(cure: str) -> Iterator[None]:
    """Turn running out of memory into a `RunError`. It goes by the message, as only CUDA has an exception for it."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, MemoryError) or re.search(r"out of memory|DefaultCPUAllocator|ALLOC_FAILED", str(error)):
            raise RunError(f"Out of memory. {cure}") from None
        raise


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # Without these instructions bfloat16 is emulated, and slower than float32.
    has_instructions = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    may_use_them = torch.backends.cpu.get_cpu_capability() == "AVX512"  # ATEN_CPU_CAPABILITY can forbid it
    return device.type == "cpu" and may_use_them and bool(has_instructions())


def exact_convolutions(device: torch.device) -> AbstractContextManager[None]:
    """Keep cuDNN from rounding float32 to TF32, which moves u by up to 0.5%, and from summing in a random order."""
    if device.type != "cuda":
        return nullcontext()
    flags: AbstractContextManager[None] = cudnn.flags(cudnn.enabled, deterministic=True, allow_tf32=False)
    return flags


@contextmanager
def denormals_flushed() -> Iterator[None]:
    """Treat denormal floats as zero. Weights that decay towards zero would otherwise slow a CPU several times over."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
