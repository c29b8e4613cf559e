"""Writing the cases of a scheme as one checkpoint, and auditing it."""

from dataclasses import dataclass, replace

import numpy as np

import refquant as rq
from refquant.checkpoints.audit.job import AuditOptions, audit_checkpoint
from refquant.files import open_tensors

from . import sound
from .damage import damages
from .schemes import BFLOAT16, Stored, rounded

FACTORS = ("doubled", "halved", "for 240, not 448", "a fifth too large")
# What is damaged.
BASES = (sound.plain, sound.with_error_feedback, sound.searched, sound.columns_rescaled)


@dataclass(frozen=True)
class Case:
    method: str
    damage: str | None
    stored: Stored
    growth: float = 1  # of the error, through the damage

    @property
    def kind(self):
        """A sound tool could have written an ambiguous one, by a rotation or other factors for columns."""
        if self.damage is None:
            return "sound"
        one_factor = self.stored.scales.size == 1 or self.damage[len("scales ") :] in FACTORS
        rescaled = self.method == "columns_rescaled" and self.damage.startswith(("scales", "global"))
        uniform = rescaled and (one_factor or self.damage.startswith("global"))
        return "ambiguous" if uniform or self.damage == "codes of a neighbour" else "damaged"


def random_weights(kind, shape, rng):
    x = rng.standard_t(3, shape) if kind == "heavy tails" else rng.standard_normal(shape)
    if kind == "uneven":
        x *= rng.lognormal(0, 0.5, (shape[0], 1)) * rng.lognormal(0, 0.4, shape[1])
        x[:, rng.choice(shape[1], 2)] *= 15
        x[rng.choice(shape[0], 2)] = 0
    return rounded(x * 0.02, BFLOAT16)


def make_cases(scheme, x, rng, methods=sound.SOUND, bases=BASES):
    """Every sound method, and each damage that at least doubles the error of a base."""
    neighbour = rng.permutation(rng.permutation(x), axis=1) * rng.choice([0.4, 1.7])
    cases = []
    for method in methods:
        stored = method(scheme, x, rng)
        cases.append(Case(method.__name__, None, stored))
        before = np.linalg.norm(stored.values() - x)
        for name, fields in damages(stored, sound.plain(scheme, neighbour), rng) if method in bases else ():
            spoilt = replace(stored, **fields)
            if (growth := np.linalg.norm(spoilt.values() - x) / before) >= 2:
                cases.append(Case(method.__name__, name, spoilt, growth))
    return cases


def audit(cases, x, folder, **options):
    """The finding for each case."""
    names = [f"layers.{number}.proj.weight" for number in range(len(cases))]
    arrays = {n + end: a for n, c in zip(names, cases, strict=True) for end, a in c.stored.arrays().items()}
    paths = folder / "original.safetensors", folder / "quantized.safetensors"
    rq.save(paths[0], dict.fromkeys(names, x.astype(BFLOAT16)))
    rq.save(paths[1], arrays)
    result = audit_checkpoint(*map(open_tensors, paths), AuditOptions(**options))
    findings = {finding.name: finding for finding in result.findings}
    return [findings[name] for name in names]
