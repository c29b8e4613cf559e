"""A min/max observer with a fault: its range starts at zero, and not empty.

refquant conform my_observer.py:Range --op observe --scheme MinMaxObserver
"""

import numpy as np


class Range:
    def __init__(self):
        self.min_val = self.max_val = np.float32(0)

    def __call__(self, x):
        if x.size:
            self.min_val = np.minimum(self.min_val, x.min())
            self.max_val = np.maximum(self.max_val, x.max())
