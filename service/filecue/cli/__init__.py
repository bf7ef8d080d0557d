"""The commands: parsing and printing only. What a command needs is imported when it runs, so `--help` is quick."""
