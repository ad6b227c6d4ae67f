"""Building reports and rendering them as text, CSV and HTML. `edge report` loads neither ONNX Runtime nor OpenCV."""
