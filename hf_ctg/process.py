"""This process's device, and its place among those that `accelerate launch` or `torchrun` started."""

import torch
from accelerate import PartialState


def this_process() -> PartialState:
    return PartialState(cpu=not torch.accelerator.is_available())  # without `cpu`, CPU processes ignore each other
