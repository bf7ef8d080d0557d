"""An S3 server whose oddities can be switched on."""

# For the contract suite. Each is a `pytest.param` of a function that takes a folder and gives a server's context.
VARIANTS = []
