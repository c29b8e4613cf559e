"""Why a dot product differs: another accumulator, or a fault in what reaches it."""
