"""The usual ways to write a cast, a decoder and a scale, and what one slip in each of them gives."""
