"""PostgreSQL on asyncpg, which replicas can share. Imported only if the state is a URL."""
