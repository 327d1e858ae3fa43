"""Rule functions: what an expression may call, such as `hour(time)` or `distance_km(...)`.

Start with `registry.py`. The modules that are imported below hold the ones that ship. To add one,
write a module here that calls `register_function`, and import it too. Rules, filters, derived
features and the console's rule editor then know it.
"""

from riskstream.core.expressions.functions import addresses, buckets, builtin, text  # noqa: F401
