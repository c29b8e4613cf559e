"""Every step from numbers to codes, in words."""
