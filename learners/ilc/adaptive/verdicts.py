"""What the team says of each machine, in words."""

from typing import NamedTuple

import numpy as np

from learners.ilc.adaptive.filters import fitted
from learners.ilc.adaptive.judge import CLEAR, CUT, NEAR_NOISE, PROGRESS, proven_noise
from learners.ilc.adaptive.model import Model
from learners.ilc.adaptive.spectra import TINY
from learners.ilc.adaptive.step import State

STATES = ("misfit", "held", "drifting", "stalled", "converging", "at the noise", "not learning", "no data")
MAX_GAIN = 8  # times the model's, or that share of it; no ordinary error of modelling is this large


class Verdict(NamedTuple):
    """How a machine's learning is going, as one of `STATES`, and why."""

    state: str
    reason: str


def unconfirmed(state: State) -> np.ndarray:
    """Return the machines whose only trial is unlike the fleet's. It may have run away, so they repeat it."""
    return state.pooled.unlike & (state.runs == 1)


def verdicts(model: Model, state: State, expected: np.ndarray) -> list[Verdict]:
    """Return each machine's verdict, given the outputs that are `expected` of its next input."""
    judge, noise = state.judge, state.filters.noise
    floor = model.cost(noise)
    last = judge.recent[:, 0]
    believed = proven_noise(model, judge, noise)
    compared = state.filters.pairs.any(axis=(1, 2))
    at_noise = compared & (last <= NEAR_NOISE * believed)
    no_promise = compared & (PROGRESS * (model.cost(model.emphasis * expected**2) + believed) > last)
    gains = _wrong_gains(model, state)

    cases = [
        (state.runs == 0, "no data", "It has no usable trial."),
        (
            judge.contradicted,
            "misfit",
            "Its error stayed low although the logged input was taken away. "
            "Check that the log holds the whole input that was applied, and not its change.",
        ),
        (~np.isnan(gains), "misfit", ""),
        (unconfirmed(state), "held", "Its only trial is unlike the other machines', so it repeats that input."),
        (at_noise, "at the noise", "What is left of its error does not repeat."),
        (judge.rejected, "held", "Its error rose, so it goes back to its last good input."),
        (judge.drift > floor, "drifting", "It changes from trial to trial, and the input follows."),
        (last <= NEAR_NOISE * floor, "converging", "Its error may be all noise, which further trials will tell."),
        (
            judge.trust < 1 / CUT,
            "stalled",
            "Its steps do not bring what the model promises. If the actuator saturates, state input_limits.",
        ),
        (no_promise, "stalled", "No allowed input should do better. Check the limits, penalties and dead time."),
        (judge.stagnant, "stalled", "Its error has not fallen in the last three steps."),
        (state.runs > 0, "converging", "Its error should fall further."),
    ]
    chosen = [cases[index] for index in np.argmax([applies for applies, *_ in cases], axis=0)]
    return [Verdict(name, reason or _diagnosis(gain)) for (_, name, reason), gain in zip(chosen, gains, strict=True)]


def _wrong_gains(model: Model, state: State) -> np.ndarray:
    """Return each machine's gain over the model's where it is the model times a strange number, and else NaN."""
    filters = state.filters
    weights = fitted(filters, filters.prior, filters.gram, filters.moment, state.shared).weights  # by differences alone
    nominal, learned = model.answers(weights, state.first_step)
    size, moved = model.cost(nominal**2) + TINY, model.cost(learned**2)
    gain = model.cost(learned * nominal) / size
    proportional = gain**2 * size > 2 / 3 * moved  # a resonance or a delay can give any slope
    wrong = (proportional & ((gain < 0) | (gain > MAX_GAIN))) | (MAX_GAIN**2 * moved < size)
    telling = np.maximum(size, moved) > CLEAR * model.cost(filters.noise)
    return np.where(wrong & telling & (state.runs > 1), gain, np.nan)


def _diagnosis(gain: float) -> str:
    if -MAX_GAIN <= gain <= -1 / MAX_GAIN:
        return "It responds opposite to the model. Check the sign: an output is measured minus desired."
    return (
        f"It responds about {float(f'{gain:.2g}'):g} times as much as the model. "
        "Check the units of the model and the log, the sensor, and that the logged input was applied."
    )
