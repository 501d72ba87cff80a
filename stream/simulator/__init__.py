"""A town's ordinary payments, with laundering planted among them and labelled."""
