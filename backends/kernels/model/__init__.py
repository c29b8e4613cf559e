"""Stand-alone C models, and their DPI-C imports."""
