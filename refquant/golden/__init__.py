"""Golden sets: vectors as files, and a simulator's dumps read back."""
