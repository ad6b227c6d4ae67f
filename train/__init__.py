"""Trains, quantises and evaluates the models that `edge` runs, and reproduces the study of Liang et al."""

import edge  # noqa: F401  (disables ONNX Runtime's telemetry before any module loads the runtime)
