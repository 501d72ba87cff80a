"""Checkpoints and the journal, from which the service resumes exactly."""
