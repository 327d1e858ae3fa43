"""Throughput, latency and memory on the real stack, beside the usual Python stacks."""
