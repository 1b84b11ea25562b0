"""Every method by name, for the command line, the playground, the benchmarks and the test matrix."""

from collections.abc import Mapping
from typing import Any

from hf_ctg.methods.baselines.air import AirDecodingProcessor
from hf_ctg.methods.baselines.dexperts import DExpertsProcessor
from hf_ctg.methods.baselines.gedi import GeDiProcessor
from hf_ctg.methods.baselines.vanilla import VanillaProcessor
from hf_ctg.methods.fpt import FPTProcessor
from hf_ctg.methods.guidance import GuidanceProcessor
from hf_ctg.methods.processor import HasPack, MethodProcessor
from hf_ctg.methods.tara import TARAProcessor
from hf_ctg.names import choose
from hf_ctg.packs.pack import Request

METHODS: dict[str, type[MethodProcessor]] = {
    "guidance": GuidanceProcessor,
    "fpt": FPTProcessor,
    "tara": TARAProcessor,
    "vanilla": VanillaProcessor,
    "dexperts": DExpertsProcessor,
    "gedi": GeDiProcessor,
    "air": AirDecodingProcessor,
}


def make_processor(
    method: str,
    model: HasPack,
    attributes: Request,
    strength: float | Mapping[str, float] | None = None,
    **options: Any,
) -> MethodProcessor:
    """`strength` sets the method's own dial, such as FPT's alpha."""
    kind = METHODS[choose(method, METHODS, "method")]
    if strength is not None:
        if kind.dial is None:
            raise ValueError(f"The {method} method has no strength. Leave it out, or use another method.")
        options[kind.dial] = strength
    if "avoid" in options and kind is not GuidanceProcessor:
        raise ValueError(f"The {method} method cannot avoid a value. Use guidance.")
    return kind(model, attributes, **options)
