"""Trains GraphSAGE, the network that scores an applicant's neighbourhood. It needs torch.

Start with `stages`, which chooses what each network may learn from; `sage` is the network itself.
`checks` is the gate for a new version, and `promotion` puts one in use or rolls it back.
`riskstream.evidence.graph` stores and serves the result.
"""
