"""Turning photos and reviews into alerts and camera states."""
