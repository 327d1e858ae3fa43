"""Noticing that traffic, or a model's loss, has moved away from its reference."""
