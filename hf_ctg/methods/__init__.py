"""A method names its streams and mixes their logits. Each one is a `LogitsProcessor`."""
