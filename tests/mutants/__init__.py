"""Blind faults for the conformance suite: kernels written from the spec alone, and their mutants."""
