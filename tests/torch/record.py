"""Records what torch.ao's HistogramObserver gives, for the tests that have no torch."""

import numpy as np
import torch
from torch.ao.quantization import HistogramObserver

from tests.observers import sequences


def main():
    arrays = {"sums": torch.stack([torch.tensor(sequences.terms(n)).sum() for n in sequences.SUM_LENGTHS])}
    for seed in sequences.RECORDED_SEEDS:
        bins, dtype, qscheme = sequences.histogram_settings(seed)
        observer = HistogramObserver(bins, getattr(torch, dtype), getattr(torch, qscheme))
        batches = torch.tensor(np.stack(sequences.batches(seed, 300)))
        for batch in batches:
            observer(batch)
        scale, zero_point = observer.calculate_qparams()
        found = {"batches": batches, **observer.state_dict(), "scale": scale, "zero_point": zero_point}
        arrays |= {f"{seed}/{key}": value for key, value in found.items()}
    np.savez_compressed(sequences.RECORDING, **{key: value.numpy() for key, value in arrays.items()})


if __name__ == "__main__":
    main()
