"""asv benchmarks. The first value of every parameter is the smallest, and the tests run that once."""
