"""Keeps an input that is expected to do harm from a machine, which then gets its best trial's input again."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cooplab.fleet.history import CLEAR_CHANGE, NEAR_NOISE, STALL_TRIALS, History
from cooplab.fleet.replay import Replay
from ilc_env.statistics import mean
from learners.ilc.planner.limits import Limits

ON_LIMIT = 1e-4  # of the input's size; a log holds it rounded, and a solver only comes near a limit


class Hold(NamedTuple):
    """A machine's return to its best trial."""

    trial: int
    """That trial's index."""
    reason: str
    misfit: bool = False
    """Whether the sign or the units are the cause, so that more trials will not help."""


def safe_inputs(
    learned: Replay, history: History, limits: Limits, misfits: Mapping[int, str]
) -> tuple[np.ndarray, dict[int, Hold]]:
    """Return the next inputs `(agent, time, input)`, and the machines for which those are not the team's."""
    trials = learned.trials
    briefing = learned.team.briefing
    applied = trials.applied(briefing.n_inputs)
    origins = np.nan_to_num(applied[trials.first_runs])
    next_inputs = learned.team.next_inputs().reshape(origins.shape)
    # Outputs may have different units, so each counts in proportion to its size before learning.
    weights = 1 / (briefing.disturbance_variance + history.noise**2 + 1e-100)
    logged, expected, noise = (np.sqrt(x**2 @ weights) for x in (history.logged, history.expected, history.noise))
    chance = history.chance.max()
    doubled = max(2, chance)
    harmless = NEAR_NOISE * noise

    holds = {}
    for agent, (errors, inputs, origin) in enumerate(zip(logged, applied, origins, strict=True)):
        runs = _comparable_runs(errors, inputs, learned.restarts.get(agent, 0), doubled)
        allowed = runs[within_limits(inputs[runs], limits)].tolist()
        if not allowed:
            if agent in misfits:
                raise ValueError(f"{trials.agents[agent]} has no logged input to return to, and {misfits[agent]}")
            continue
        best = min(allowed, key=errors.item)
        last = runs[-1]
        least = max(errors[best], noise / chance, 1e-100)  # less than the noise is luck
        # Of the runs that did about as well as the best, the mildest is the one whose input is nearest to the first.
        as_good = max(CLEAR_CHANGE * least, least + (chance - 1) * noise)
        efforts = np.linalg.norm(inputs - origin, axis=(1, 2))
        mildest = min((run for run in allowed if errors[run] <= as_good), key=efforts.item)
        stalled = least > harmless and np.sum(efforts[allowed] >= efforts[mildest]) >= STALL_TRIALS

        if agent in misfits:
            hold = Hold(mildest, misfits[agent], misfit=True)
        elif errors[last] > doubled * least and not _explained(learned, applied, agent, best, last):
            growth = errors[last] / least
            hold = Hold(
                best, f"its error has grown {growth:.3g}-fold, and the model cannot say why. Check the machine."
            )
        elif expected[agent] > max(chance * least, harmless):
            growth = expected[agent] / least
            hold = Hold(best, f"a new input is predicted to leave {growth:.3g} times that trial's error.")
        elif stalled and np.linalg.norm(next_inputs[agent] - origin) > 2 * efforts[mildest] > 0:
            reason = "larger inputs have not lowered its error. If the actuator saturates, state input_limits."
            hold = Hold(mildest, reason)
        else:
            continue
        holds[agent] = hold
        next_inputs[agent] = inputs[hold.trial].clip(limits.low, limits.high)
    return next_inputs, holds


def _comparable_runs(errors: np.ndarray, inputs: np.ndarray, start: int, growth: float) -> np.ndarray:
    """Return the runs from `start` on that still tell how a machine does, unlike one that could not be repeated."""
    thinned = inputs[:, :: 1 + inputs.shape[1] // 500]
    kept: list[np.integer] = []
    for run in start + np.flatnonzero(~np.isnan(errors[start:])):
        # The same input, but for a log's rounding.
        same = np.abs(thinned - thinned[run]).max(axis=(1, 2)) <= 1e-5 * np.abs(thinned[run]).max()
        repeated = [earlier for earlier in kept if same[earlier]]
        if repeated and min(errors[kept[-1]], errors[run]) > growth * errors[kept].min():
            kept = kept[-1:]  # going back did not help, so the machine has changed
        elif repeated and errors[run] <= growth * errors[repeated].min():
            kept = [earlier for earlier in kept if not same[earlier]]
        kept.append(run)
    return np.array(kept, dtype=int)


def _explained(learned: Replay, applied: np.ndarray, agent: int, best: int, last: int) -> bool:
    """Tell whether the corrected model accounts for most of the change from a machine's best run to its last."""
    outputs = learned.trials.outputs[agent]
    moved = np.ravel(outputs[last] - outputs[best])
    before, after = (learned.team.predict(np.nan_to_num(applied[:, run]))[agent] for run in (best, last))
    return mean((moved - (after - before)) ** 2, axis=0) < mean(moved**2, axis=0) / 4


def within_limits(inputs: np.ndarray, limits: Limits) -> np.ndarray:
    """Tell of each input whether it is complete and keeps the limits."""
    least = np.minimum(*_slack(inputs, limits).values())
    return np.all(least >= -ON_LIMIT, axis=(1, 2))


def binding_shares(inputs: np.ndarray, limits: Limits) -> dict[str, np.ndarray]:
    """Return, for each limit and input, the largest share of a channel's samples that sit on it."""
    return {name: np.mean(slack <= ON_LIMIT, axis=1).max(axis=1) for name, slack in _slack(inputs, limits).items()}


def _slack(inputs: np.ndarray, limits: Limits) -> dict[str, np.ndarray]:
    size = np.abs(inputs).max(axis=1, keepdims=True) + 1e-100
    steps = np.abs(np.diff(inputs, axis=1, prepend=inputs[:, :1]))
    return {
        "input_limits": np.minimum(inputs - limits.low, limits.high - inputs) / size,
        "rate_limit": (limits.rate - steps) / size,
    }
