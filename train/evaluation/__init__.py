"""Measuring a model through the same scanner that `edge` uses."""
