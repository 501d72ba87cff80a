"""From scores to alerts: the budget, the cases and the reasons."""
