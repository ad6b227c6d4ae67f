"""Adapting the model to the reviews and labelled photos of one station, and exporting the reviews as a dataset.

The base model stays as it is, and one `Correction` is added to it. Start at `pipeline.adapt_model`.
"""
