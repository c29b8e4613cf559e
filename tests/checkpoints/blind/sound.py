"""Ways to quantize that are no damage, though no recipe has most of them."""

from dataclasses import replace

import numpy as np


def plain(scheme, x, rng=None):
    x = x.astype("f4")
    return scheme.fit(x).holding(x)


def with_headroom(scheme, x, rng):
    return scheme.fit(x, headroom=rng.uniform(1.1, 6)).holding(x)


def clipped(scheme, x, rng):
    limit = np.quantile(np.abs(x), rng.choice([0.99, 0.999, 0.9999]))
    return plain(scheme, np.clip(x, -limit, limit))


def clipped_by_block(scheme, x, rng):
    return scheme.fit(x, rng.uniform(0.6, 1, scheme.fit(x).scales.shape)).holding(x)


def searched(scheme, x, rng):
    shrinks = np.linspace(0.6, 1.5, 10)
    errors = [scheme.tiles((scheme.fit(x, s).holding(x).values() - x) ** 2).sum((1, 3)) for s in shrinks]
    return scheme.fit(x, shrinks[np.argmin(errors, 0)]).holding(x)


def with_error_feedback(scheme, x, rng, stored=None):
    """GPTQ under fixed scales, with the columns in the order of their inputs' power."""
    count = x.shape[1]
    inputs = rng.standard_normal((2 * count, 24)) @ rng.standard_normal((24, count)) * rng.uniform(0.1, 1)
    inputs = (inputs + rng.standard_normal(inputs.shape)) * rng.lognormal(0, 0.7, count)
    hessian = inputs.T @ inputs
    order, stored = np.argsort(-np.diag(hessian)), stored or scheme.fit(x)
    damped = hessian[np.ix_(order, order)] + 0.01 * np.diag(hessian).mean() * np.eye(count)
    factor = np.linalg.cholesky(np.linalg.inv(damped)).T
    left, steps, points = (each.T[order].astype("f8") for each in (x, *stored.steps()))
    codes = np.empty_like(x)
    for n, column in enumerate(order):
        codes[:, column] = scheme.element_of(left[n] / steps[n] + points[n])
        error = left[n] - (codes[:, column] - points[n]) * steps[n]
        left[n:] -= np.outer(factor[n, n:] / factor[n, n], error)
    return replace(stored, codes=codes)


def searched_with_error_feedback(scheme, x, rng):
    return with_error_feedback(scheme, x, rng, searched(scheme, x, rng))


def dithered(scheme, x, rng):
    stored = plain(scheme, x)
    spacing = next(stored.steps()) if scheme.element == "int4" else np.abs(x) / (scheme.top**0.45)
    return stored.holding(x + spacing * rng.uniform(-0.5, 0.5, x.shape))


def columns_rescaled(scheme, x, rng):
    return plain(scheme, x * rng.lognormal(0, rng.choice([0.05, 0.3, 0.8]), x.shape[1]))


def columns_grown(scheme, x, rng):
    """SmoothQuant's factors are not centred on 1."""
    return plain(scheme, x * rng.lognormal(1, 0.4, x.shape[1]))


def few_columns_rescaled(scheme, x, rng):
    factors = np.ones(x.shape[1])
    factors[rng.choice(len(factors), 3)] = rng.uniform(2, 12, 3)
    return plain(scheme, x * factors)


def rows_and_columns_rescaled(scheme, x, rng):
    return plain(scheme, x * rng.lognormal(0, 0.3, x.shape[1]) / rng.lognormal(0, 0.3, (len(x), 1)))


def rescaled_with_error_feedback(scheme, x, rng):
    return with_error_feedback(scheme, (x * rng.lognormal(0, 0.3, x.shape[1])).astype("f4"), rng)


def pruned(scheme, x, rng):
    ranks = np.abs(x).reshape(-1, 4).argsort(-1).argsort(-1).reshape(x.shape)
    return plain(scheme, np.where(ranks < 2, 0, x))


def trained_on(scheme, x, rng):
    return plain(scheme, x + rng.standard_normal(x.shape) * x.std() * rng.choice([0.002, 0.03, 0.3]))


def with_an_adapter_merged(scheme, x, rng):
    update = rng.standard_normal((len(x), 4)) @ rng.standard_normal((4, x.shape[1]))
    return plain(scheme, x + update * x.std() * 0.03)


def rotated(scheme, x, rng):
    return plain(scheme, x @ np.linalg.qr(rng.standard_normal((x.shape[1],) * 2))[0])


def rotated_in_runs(scheme, x, rng):
    """A norm's weights are folded in first."""
    matrix = np.ones((1, 1))
    for _ in range(rng.choice([4, 5, 7])):
        matrix = np.kron(matrix, [[1, 1], [1, -1]]) / np.sqrt(2)
    x = x * rng.lognormal(0, rng.choice([0, 0.3]), x.shape[1])
    return plain(scheme, (x.reshape(-1, len(matrix)) @ matrix).reshape(x.shape))


def rotated_from_the_left(scheme, x, rng):
    return plain(scheme, np.linalg.qr(rng.standard_normal((len(x),) * 2))[0] @ x)


def columns_pruned(scheme, x, rng):
    return plain(scheme, np.where(rng.random(x.shape[1]) < 0.3, 0, x))


SOUND = (
    *(plain, with_headroom, clipped, clipped_by_block, searched, dithered),
    *(with_error_feedback, searched_with_error_feedback, rescaled_with_error_feedback),
    *(columns_rescaled, columns_grown, few_columns_rescaled, rows_and_columns_rescaled),
    *(pruned, trained_on, with_an_adapter_merged, columns_pruned),
    *(rotated, rotated_in_runs, rotated_from_the_left),
)
