"""Fitting the context classifier and the fusion on top of an exported model. `pipeline` is the entry point."""
