"""From statistics of the data to scales."""
