"""Delivering alerts to the grower: message formatting, the outbox, and the transports."""
