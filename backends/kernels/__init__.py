"""C arithmetic shared by the CPU, the GPU and the stand-alone model, and the rendering of recipes to it."""
