"""The window features of the Fraud Detection Handbook, under the book's own names."""

BOOK_FEATURES = {
    name: definition.replace("WINDOW", f"window: {days}d")
    for days in (1, 7, 30)
    for name, definition in {
        f"CUSTOMER_ID_NB_TX_{days}DAY_WINDOW": "by: card, agg: count, WINDOW",
        f"CUSTOMER_ID_AVG_AMOUNT_{days}DAY_WINDOW": "by: card, agg: mean, of: amount, WINDOW",
        f"TERMINAL_ID_NB_TX_{days}DAY_WINDOW": "by: merchant, agg: count, WINDOW, delay: 7d",
        f"TERMINAL_ID_RISK_{days}DAY_WINDOW": "by: merchant, agg: bad_share, WINDOW, delay: 7d",
    }.items()
}
BOOK_PROJECT = """\
flows:
  transactions:
    roles:
      id: TRANSACTION_ID
      time: TX_DATETIME
      amount: TX_AMOUNT
      card: CUSTOMER_ID
      merchant: TERMINAL_ID
      label: TX_FRAUD
    label_delay: 7d
    features:
""" + "".join(f"      {name}: {{{definition}}}\n" for name, definition in BOOK_FEATURES.items())
TIED_IDS = (1_240_489, 1_240_490)
"""Two payments in the same second, which the book takes in the other order."""
