"""What a loader will use beside the weights: the configuration, and the scales of activations."""
