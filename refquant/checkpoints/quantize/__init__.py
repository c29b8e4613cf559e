"""Writing a checkpoint quantized, in shards that an interrupted run keeps."""
