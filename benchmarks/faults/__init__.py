"""Seeded faults on real services, judged by a checker that shares no code with the pipeline."""
