"""Jobs on whole checkpoints: quantize and audit."""
