"""A town's ordinary payments, with fraud planted among them and labelled."""
