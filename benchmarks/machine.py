"""What this machine can do at best, and how much memory a call or a process takes."""

import ctypes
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


def resident_peak(process: int | str = "self") -> float:
    """The most bytes that a running process has held, on Linux; elsewhere 0."""
    status = Path(f"/proc/{process}/status")
    return 1024 * sum(map(int, re.findall(r"VmHWM:\s*(\d+)", status.read_text() if status.exists() else "")))


def run_process(*command: str) -> float:
    """Run it to its end and return its peak bytes. `getrusage` would count those of this process too."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        peak = 0.0
        while process.poll() is None:
            peak = max(peak, resident_peak(process.pid))
            time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak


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
        return torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else resident_peak()
