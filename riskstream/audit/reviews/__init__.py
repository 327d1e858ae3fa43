"""What people decide: verdicts on reviews and on appeals, and the work that leads to them.

`verdicts.py` says what a verdict is. It is given by writing it to `store.py`, and `sealed.py` then
copies it into the archive and reads both. `casework.py` has who works on which case, and
`comments.py` what they wrote about it. `underwriting.py` makes the offer of an approved loan.
"""
