"""The observers' operations on the CPU."""

from refquant.backend import Backend


class NativeStatistics(Backend):
    """The part of `NativeBackend` that observers and quantizers use."""
