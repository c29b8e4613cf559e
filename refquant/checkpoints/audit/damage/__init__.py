"""Telling damage from tuning. docs/audit.md gives the reasoning, and what cannot be told apart."""
