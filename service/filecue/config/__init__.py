"""The settings: their models, where they are read from, and every check that needs no other I/O."""
