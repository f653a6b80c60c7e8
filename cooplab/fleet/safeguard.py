"""Keeps an input that is expected to do harm from a machine, which then gets its best trial's input again."""

from typing import NamedTuple

import numpy as np

from cooplab.fleet.gain import MAX_GAIN
from cooplab.fleet.history import CLEAR_CHANGE, NEAR_NOISE, PATIENCE, History
from cooplab.fleet.replay import Replay
from cooplab.fleet.slack import within_limits
from ilc_env import Fleet, Trials
from ilc_env.statistics import mean
from learners.ilc.limits import Limits


class Hold(NamedTuple):
    """A machine's return to its best trial."""

    trial: int
    """That trial's index."""
    inputs: np.ndarray
    """Its input, `(time, input)`."""
    reason: str
    misfit: bool
    """Whether the sign or the units are the cause, so that more trials will not help."""


def find_holds(
    trials: Trials,
    fleet: Fleet,
    learned: Replay,
    history: History,
    limits: Limits,
    proposed: np.ndarray,
    gains: np.ndarray,
) -> dict[int, Hold]:
    """Return the machines that must not get their `proposed` input `(agent, time, input)`.

    `gains` is what `wrong_gains` found.
    """
    # Outputs may have different units, so each counts in proportion to its size before learning.
    noise = np.asarray(fleet.briefing.noise_variance)
    weights = 1 / (fleet.briefing.disturbance_variance + noise + 1e-100)
    all_errors = np.sqrt(history.logged**2 @ weights)
    expected = np.sqrt(history.expected**2 @ weights)
    harmless = NEAR_NOISE * np.sqrt(noise @ weights)
    chance = history.chance.max()
    luck = (chance - 1) * np.sqrt(noise @ weights)  # by how much noise can move an error of any size
    doubled = max(2, chance)
    applied = trials.inputs
    if applied is None or not trials.driven:
        applied = np.zeros((*trials.ran.shape, *proposed.shape[1:]))

    holds = {}
    for agent, (errors, inputs) in enumerate(zip(all_errors, applied, strict=True)):
        misfit = _misfit(gains[agent], trials.output_names)
        runs = _comparable_runs(errors, inputs, learned.restarted[agent], doubled)
        allowed = [run for run in runs if within_limits(inputs[run], limits)]
        if not allowed:
            if misfit:
                raise ValueError(f"{trials.agents[agent]} has no logged input to return to, and {misfit}")
            continue
        best, last = min(allowed, key=errors.__getitem__), runs[-1]
        least = max(errors[best], np.sqrt(noise @ weights) / chance, 1e-100)  # less than the noise is luck
        # Of the runs that did about as well as the best, the one whose input is nearest to the first.
        equals = [run for run in allowed if errors[run] <= max(CLEAR_CHANGE * least, least + luck)]
        origin = np.nan_to_num(inputs[trials.ran[agent].argmax()])
        efforts = {run: np.linalg.norm(inputs[run] - origin) for run in allowed}
        mildest = min(equals, key=efforts.__getitem__)
        stalled = sum(effort >= efforts[mildest] for effort in efforts.values()) >= PATIENCE and least > harmless

        if misfit:
            best, reason = mildest, misfit
        elif errors[last] > doubled * least and not _explained(trials, learned, applied, agent, best, last):
            growth = errors[last] / least
            reason = f"its error has grown {growth:.3g}-fold, and the model cannot say why. Check the machine."
        elif expected[agent] > max(chance * least, harmless):
            reason = f"a new input is predicted to leave {expected[agent] / least:.3g} times that trial's error."
        elif stalled and np.linalg.norm(proposed[agent] - origin) > 2 * efforts[mildest] > 0:
            best = mildest
            reason = "larger inputs have not lowered its error. If the actuator saturates, state input_limits."
        else:
            continue
        holds[agent] = Hold(int(best), np.clip(inputs[best], limits.low, limits.high), reason, bool(misfit))
    return holds


def _comparable_runs(errors: np.ndarray, inputs: np.ndarray, restarted: np.ndarray, growth: float) -> np.ndarray:
    """Return the runs that still tell how a machine does. A good one that could not be repeated no longer does."""
    runs = np.flatnonzero(~np.isnan(errors))
    runs = runs[runs >= restarted.argmax()]
    sketches = inputs[:, :: 1 + inputs.shape[1] // 500]
    kept: list[int] = []
    for run in runs.tolist():
        # The same input, but for a log's rounding.
        same = np.abs(sketches - sketches[run]).max(axis=(1, 2)) <= 1e-5 * np.abs(sketches[run]).max()
        repeated = [earlier for earlier in kept if same[earlier]]
        if repeated and errors[kept[-1]] > growth * errors[kept].min() < errors[run]:
            kept = [kept[-1]]  # going back did not help, so the machine has changed
        elif repeated and errors[run] <= growth * errors[repeated].min():
            kept = [earlier for earlier in kept if earlier not in repeated]
        kept.append(run)
    return np.array(kept, dtype=int)


def _explained(trials: Trials, learned: Replay, applied: np.ndarray, agent: int, best: int, last: int) -> bool:
    """Tell whether the corrected model accounts for most of the change from a machine's best run to its last."""
    moved = (trials.outputs[agent, last] - trials.outputs[agent, best]).ravel()
    before, after = (
        learned.team.predict(np.nan_to_num(applied[:, run]).reshape(len(applied), -1))[agent] for run in (best, last)
    )
    return mean((moved - (after - before)) ** 2, axis=0) < mean(moved**2, axis=0) / 4


def _misfit(gains: np.ndarray, outputs: list[str]) -> str:
    """Return what is wrong with a machine's sign or units, or an empty string."""
    for gain, name in zip(gains, outputs, strict=True):
        rounded = float(f"{abs(gain):.2g}")
        size = f"{name} responds about {rounded:g} times as much as in the model"
        if abs(gain) < 1 / MAX_GAIN:
            return f"{size}. Check the units of the model and the log, and that the logged input was applied."
        if abs(gain) > MAX_GAIN:
            return f"{size}. Check the units of the model and the log{', and the sign' if gain < 0 else ''}."
        if gain < 0:
            return (
                f"{name} responds opposite to the model. Check the sign: an output is measured minus desired, "
                "and an input must act in the model's direction."
            )
    return ""
