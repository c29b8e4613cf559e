"""Making vectors: what each operation takes and gives, and the inputs that show its faults."""
