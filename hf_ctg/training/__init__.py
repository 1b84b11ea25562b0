"""Training prefixes with `transformers.Trainer`."""
