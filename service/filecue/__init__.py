"""filecue starts jobs when files arrive, change or vanish."""
