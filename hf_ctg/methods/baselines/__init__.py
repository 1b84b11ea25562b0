"""The baselines of both papers that are prefixes and logit mixes. Each says where it departs from the original."""
