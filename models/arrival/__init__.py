"""The arrival pass: each transaction is scored as it comes, from those before it."""
