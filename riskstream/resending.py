"""Sending dead letters' original messages again."""
