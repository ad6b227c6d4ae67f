"""Operating-system services and general utilities: the clock, files, locks, errors, text and tables."""
