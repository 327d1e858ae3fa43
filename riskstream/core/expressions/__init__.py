"""The rule language: the expressions of rules, window filters and derived features.

Start with `compiler.py`, which type-checks a text and turns it into the column operations of
`steps.py`. `expression.py` has the types and the result, and `functions/` all that can be called.
`syntax.py` reads the text, and `slips.py` says what is wrong with one that cannot be read.
`plan.py` evaluates many conditions together.
"""
