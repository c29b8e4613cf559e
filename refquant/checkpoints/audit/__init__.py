"""Holding a quantized checkpoint against its original."""
