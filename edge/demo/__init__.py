"""Synthetic paddy scenes, for the demo, the tests and training."""
