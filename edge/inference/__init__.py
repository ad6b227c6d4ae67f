"""Detecting and measuring lesions in a photo, and the model files that do it.

`scanner` is the entry point, and `pipeline` describes the stages of detection.
"""
