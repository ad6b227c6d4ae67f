"""Training the detector: the run directory, the optimisation loop, sampling and losses."""
