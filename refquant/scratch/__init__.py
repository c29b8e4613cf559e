"""Work in progress on disk, and clearing that of a run that was killed."""
