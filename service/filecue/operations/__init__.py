"""What an operator asks of the service, in a form that the CLI and the web layer can both call."""
