"""Reasons for an alert: the accounts and transactions that they tell of, and their wording."""
