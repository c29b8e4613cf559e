"""Naming the cause of a difference, and the recipe behind some codes."""
