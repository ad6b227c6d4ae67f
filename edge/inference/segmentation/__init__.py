"""Outlining leaves and lesions, and measuring the diseased fraction of the leaf area."""
