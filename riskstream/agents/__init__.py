"""The Faust agents, and the worker process that runs them."""
