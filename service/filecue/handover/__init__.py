"""What happens to files around their runs: claims, disposal and their intents, through the source protocol."""
