"""Labelled photos, their splits, and the synthetic samples that are generated from them."""
