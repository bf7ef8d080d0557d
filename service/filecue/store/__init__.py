"""The durable state: ledger, runs and disposal intents, spoken to in domain verbs.

`database` is the protocol, `sqlite` and `postgresql` are its backends, and the other modules hold the verbs with
their SQL.
"""
