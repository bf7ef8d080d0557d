region=atlantis
