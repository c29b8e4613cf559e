"""Run an implementation, compare its bits with the reference, and say what is wrong."""
