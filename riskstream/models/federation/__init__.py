"""Federated training: several parties fit one model, and no row leaves its owner.

Start with `coordinator`, which grows boosted trees from sums, and `party`, which answers it.
`messages` is all that passes between them, and `masks` hides each party's part of a sum.
"""
