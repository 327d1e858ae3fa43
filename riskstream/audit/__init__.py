"""Explaining, verifying and replaying archived decisions."""
