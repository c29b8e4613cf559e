"""From statistics of the data to scales."""

from .calibrators import HistogramCalibrator, MaxCalibrator
from .history import AmaxHistory
from .minmax import MinMaxObserver, MovingAverageMinMaxObserver

__all__ = [
    "AmaxHistory",
    "HistogramCalibrator",
    "MaxCalibrator",
    "MinMaxObserver",
    "MovingAverageMinMaxObserver",
]
