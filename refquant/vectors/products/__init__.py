"""Vectors of dot products: their signature, their expected results and their stimulus."""
