"""Measuring control: judges, metrics, sweeps over strengths, and data audits."""
