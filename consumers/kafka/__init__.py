"""Talking to Kafka: clients, reading, publishing, and a local broker."""
