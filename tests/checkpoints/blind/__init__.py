"""Sound and damaged tensors for `audit`, made with none of refquant's arithmetic."""
