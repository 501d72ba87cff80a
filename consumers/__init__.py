"""What runs: the engine, the alert policy, the Kafka service and the command line."""
