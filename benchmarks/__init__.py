"""filecue beside its peers, measured from outside as a real process.

Each benchmark is one module, named in `__main__`, whose docstring states its method and whose `run` yields rows
of the table. The other modules are what they share.
"""
