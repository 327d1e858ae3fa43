"""The tools `graph` and `graph_sage`: applicants, linked by the details that they share.

`links` hashes an application's details, `logs` defines how the graph is stored, and `walk`, which
is the module to read first, finds an applicant's neighbourhood. `features` counts what is in it,
and the `sage_` modules score it with GraphSAGE, which `riskstream.models.graph` trains. The graph
is in Redis for live applications (`online`) and in memory for a file (`offline`). `loss` says
whether Redis has lost it.
"""
