"""Profiles: what is usual in each attribute and entity, for an account and for the stream."""
