"""Stimulus, golden sets and testbenches."""
