"""Folders on servers. `source` and `moving` do for all of them what `backend` leaves to them."""
