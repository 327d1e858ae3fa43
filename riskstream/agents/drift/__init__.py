"""Watching live traffic for drift, and running rollouts. Start at `drift_agent.py`.

Every archiver turns the audit records of its partitions into shares (`shares.py`), and passes them
to the lease's holder (`exchange.py`). That one puts them in order (`merger.py`), reads from Kafka
whatever share is missing (`feed.py`), and judges.
"""
