"""The rest of a payment's record: its currency, its status, its attributes and its entities."""
