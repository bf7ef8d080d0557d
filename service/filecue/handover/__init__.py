"""What happens to files around their runs: disposal and its intents, through the source protocol."""
