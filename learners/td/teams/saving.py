"""A TD team as named arrays: the variables, their earlier values that delayed messages hold, and the progress.

The names of the last kind begin with two underscores. Format 1 has only "__progress__" of those.
"""

import json
from collections.abc import Mapping

import numpy as np

from learners.td.teams.online import OnlineLearning
from mamdp_env.adapters import Ends

#: Variables of least squares and of `ScaffoldTD`. They start at 0, as in a new team.
ADDED_IN_FORMAT_3 = ("idle", "leak", "progress")


def to_arrays(learning: OnlineLearning, rng: np.random.Generator, ends: Ends) -> dict[str, np.ndarray]:
    """Return all that a team needs to carry on bit for bit."""
    rule = learning.rule
    stepper = learning.stepper
    progress = [stepper.step, learning.first.tolist(), learning.longest, *stepper.seeds, rng.bit_generator.state]
    arrays = {
        "__progress__": np.array(json.dumps(progress)),
        "__ended__": ends.copies,
        "__last_seen__": ends.seen,
        "__shared__": np.array(sorted(rule.shared), str),
        **{f"__traces__{name}": x.copy() for name, x in stepper.traces.items()},
    }
    current, *earlier = _recent_slots(learning)
    for name, slots in stepper.ring.items():
        arrays[name] = slots[current].reshape(-1, *rule.initial[name].shape).copy()
        if earlier:
            arrays[f"{name}, earlier"] = slots[earlier]
    return arrays


def restore(arrays: Mapping[str, np.ndarray], learning: OnlineLearning, rng: np.random.Generator) -> Ends:
    """Put what `to_arrays` returned into `learning` and `rng`, and return the copies that had ended."""
    rule = learning.rule
    stepper = learning.stepper
    step, first, longest, seed, random_state = json.loads(str(arrays["__progress__"]))
    rng.bit_generator.state = random_state
    learning.longest = longest
    stepper.step = step
    stepper.seeds = [seed]
    stepper.refresh()

    first = np.array(first, bool, ndmin=2)
    n_trajectories = learning.first.shape[1]
    learning.first = first[:, np.arange(n_trajectories) % first.shape[1]].copy()  # `shared_state` may have differed
    if rule.update is None:
        rule.shared.update(map(str, arrays.get("__shared__", ())))

    stepper.keep_traces(len(first))
    for name, traces in stepper.traces.items():
        traces[:] = arrays.get(f"__traces__{name}", 0.0)
    current, *earlier = _recent_slots(learning)
    for name, slots in stepper.ring.items():
        slots[current] = arrays[name].reshape(slots.shape[1:])
        slots[earlier] = arrays.get(f"{name}, earlier", 0.0)
    return Ends(*(arrays[name] for name in ("__ended__", "__last_seen__") if name in arrays))


def migrated(saved: dict[str, np.ndarray], current: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Bring a team of an earlier format up to format 3, in which least squares may hold its matrix only once."""
    added = {name: np.zeros_like(x) for name, x in current.items() if name.startswith(ADDED_IN_FORMAT_3)}
    if "matrix" in saved and len(current.get("matrix", ())) == 1:
        saved["matrix"] = saved["matrix"].mean(axis=0, keepdims=True)
        saved = {name: x for name, x in saved.items() if name in current or name != "matrix, earlier"}
    return added | saved


def variable_shapes(arrays: Mapping[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
    """Return the shapes that must agree between a team and what it loads."""
    return {name: x.shape for name, x in arrays.items() if not name.startswith("__")}


def _recent_slots(learning: OnlineLearning) -> list[int]:
    """Return the ring's slot for the current values, and those of the messages on their way, newest first."""
    return [learning.stepper.slot(age) for age in range(1 + learning.rule.network.delay)]
