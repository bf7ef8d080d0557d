"""Values and pure decisions. Time is an argument; nothing here does I/O or knows about asyncio."""
