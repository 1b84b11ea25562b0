"""What this machine can do at best, and how much memory a call or a process takes."""

import ctypes
import os
import re
import subprocess
import time
import timeit
from pathlib import Path
from typing import Any

import torch

from hf_ctg.engine.linear import PackedLinear, is_packable


def measure_machine(device: str, dtype: torch.dtype) -> tuple[float, float]:
    """Bytes read a second, and floating-point operations a second, at best."""
    layer = torch.nn.Linear(2048, 2048, device=device, dtype=dtype).requires_grad_(False)
    product = PackedLinear(layer) if is_packable(layer) else layer
    block, rows = torch.ones(2**27, device=device, dtype=dtype), torch.ones(1024, 2048, device=device, dtype=dtype)
    reading, multiplying = (
        min(timeit.repeat(job, number=1, repeat=8))
        for job in (lambda: block.sum().item(), lambda: product(rows)[0, 0].item())
    )
    return block.nbytes / reading, 2 * rows.numel() * 2048 / multiplying


def run_process(*command: str) -> tuple[float, float]:
    """Its seconds and its peak bytes, on Linux."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return time.perf_counter() - start, 1024 * usage.ru_maxrss


def floor(model: Any, method: Any, rows: int, machine: tuple[float, float]) -> float:
    """Seconds a token: reading the weights once, or multiplying by them, whichever takes longer."""
    head = model.base.get_output_embeddings().weight
    body = (
        sum(weight.numel() for weight in model.base.get_decoder().parameters())
        - model.base.get_input_embeddings().weight.numel()
    )
    streams = len({*method.streams, *[None] * method.uses_scores})
    outputs = streams if method.blends is None else len(method.blends)
    return max(
        (body + head.numel()) * head.itemsize / machine[0],
        2 * rows * (streams * body + outputs * head.numel()) / machine[1],
    )


class PeakMemory:
    """The most memory in use above that when this was made: on the GPU if one is in use, or else resident, on Linux."""

    def __init__(self) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.reset_peak_memory_stats()
        elif Path("/proc/self/clear_refs").exists():
            ctypes.CDLL(None).malloc_trim(0)
            Path("/proc/self/clear_refs").write_text("5")
        self.start = self._highest()

    def peak(self) -> float:
        return self._highest() - self.start

    def _highest(self) -> float:
        if torch.cuda.is_initialized():
            return torch.cuda.max_memory_allocated()
        status = Path("/proc/self/status")
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) if status.exists() else float("nan")
