"""Helpers for reading untrusted files, printing untrusted text, and temporary folders."""
