"""Times hf_ctg beside the stock ways, in turns, in one run, and prints Markdown tables. Run it on a quiet machine.

python benchmarks/speed.py --data DATA [--parts targets grid] [--rounds 3]
python benchmarks/speed.py --parts gpu --device cuda
"""

from functools import partial

import common
import memory
import time_commands
import time_generation
import time_training
import transformers

PARTS = {
    **{name: partial(time_generation.report, cells) for name, cells in time_generation.CELLS.items()},
    "bfloat16": time_generation.report_bfloat16,
    "commands": time_commands.report,
    "memory": memory.report,
    "training": time_training.report_rates,
    "losses": time_training.report_losses,
}

if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=[name for name in PARTS if name != "gpu"])
    parser.add_argument("--only", type=int, nargs="+", help="only the cells at these places in a part, from 0")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for part in arguments.parts:
        print(f"\n## {part}\n")
        PARTS[part](arguments)
