"""Converting a finished training run to one int8 model file."""
