"""Results that are right but in the wrong place."""
