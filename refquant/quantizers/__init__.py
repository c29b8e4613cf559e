"""TensorQuantizer and DynamicQuantize."""
