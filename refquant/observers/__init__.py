"""From statistics of the data to scales."""

from .calibrators import HistogramCalibrator, MaxCalibrator
from .histogram import HistogramObserver
from .history import AmaxHistory
from .minmax import MinMaxObserver, MovingAverageMinMaxObserver

__all__ = [
    "AmaxHistory",
    "HistogramCalibrator",
    "HistogramObserver",
    "MaxCalibrator",
    "MinMaxObserver",
    "MovingAverageMinMaxObserver",
]
