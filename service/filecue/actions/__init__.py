"""How jobs are carried out. `protocol` says what an action provides; each backend is one module."""
