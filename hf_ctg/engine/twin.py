"""A throwaway copy of a model's module tree that shares its weights.

Everything that the engine changes, it changes on the twin. The user's model is never patched, so threads and
interrupts cannot harm it. A twin takes milliseconds to make, so each call gets a new one, and none goes stale.
"""

from copy import copy
from functools import partial
from types import MethodType
from typing import Any

from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel
from transformers.activations import NewGELUActivation
from transformers.modeling_layers import GradientCheckpointingLayer

from hf_ctg.engine.linear import COPY_LIMIT, FrozenLinear, PackedHead, PackedLinear, is_packable

FUSED_GELU = partial(nn.functional.gelu, approximate="tanh")


def make_twin(
    model: PreTrainedModel, attention: str | None = None, checkpointing: bool = False, packed: bool = True
) -> PreTrainedModel:
    """The model frozen, without dropout, with the fast CPU kernels and, if named, another attention function."""
    text_config = model.config.get_text_config()
    config = copy(text_config)
    config._attn_implementation_internal = attention or text_config._attn_implementation
    may_copy = sum(weight.nbytes for weight in model.parameters()) <= COPY_LIMIT
    head = model.get_output_embeddings()

    def clone(module: Any) -> nn.Module:
        twin = object.__new__(type(module))
        state = vars(twin)
        state |= vars(module) | {"training": False, "_compiled_call_impl": None, "_buffers": dict(module._buffers)}
        state["_modules"] = {name: None if child is None else clone(child) for name, child in module._modules.items()}
        state["_parameters"] = {name: _frozen(weight) for name, weight in module._parameters.items()}
        if state.get("config") is text_config:
            state["config"] = config
        if "_hf_hook" in state:  # accelerate's device_map binds `forward` to the original module
            state["_old_forward"] = MethodType(type(module).forward, twin)
            state["forward"] = partial(module.forward.func, twin)
        elif packed and is_packable(module):
            kind = PackedHead if module is head else PackedLinear
            state["forward"] = (kind if may_copy else FrozenLinear)(module)
        elif isinstance(module, NewGELUActivation):
            state["forward"] = FUSED_GELU
        if checkpointing and isinstance(module, GradientCheckpointingLayer):
            state["forward"] = partial(checkpoint, twin.forward, use_reentrant=False)
        return twin

    return clone(model)


def _frozen(weight: nn.Parameter | None) -> nn.Parameter | None:
    return nn.Parameter(weight.detach(), False) if weight is not None and weight.requires_grad else weight
