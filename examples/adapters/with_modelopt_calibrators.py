"""ModelOpt's calibrators. With their defaults they need no adapter.

refquant conform modelopt.torch.quantization.calib:MaxCalibrator --op observe --scheme MaxCalibrator
refquant conform with_modelopt_calibrators.py:per_row --op observe --scheme 'MaxCalibrator(axis=0)'
refquant conform with_modelopt_calibrators.py:histogram --op observe \
    --scheme 'HistogramCalibrator(num_bins=256, stride=8)'
"""

from modelopt.torch.quantization import calib


def per_row():
    return calib.MaxCalibrator(axis=0)


def histogram():
    """Few bins, as its entropy search takes seconds with 2,048."""
    return calib.HistogramCalibrator(num_bins=256)
