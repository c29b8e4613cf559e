"""The backends that ship with refquant. It reaches them through its registry only."""
