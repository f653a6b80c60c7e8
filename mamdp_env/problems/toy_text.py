"""A model from one of Gymnasium's toy-text environments."""

import gymnasium
import numpy as np
from scipy import sparse

from mamdp_env import validation
from mamdp_env.problems.model import Model
from mamdp_env.validation import Table


def toy_text_model(env: str | gymnasium.Env, shares: np.ndarray) -> tuple[Model, np.ndarray]:
    """Return a Gymnasium table, with one added terminal state, as a model for agents that act alone; and its start."""
    game = _unwrapped(env)
    table = getattr(game, "P", None)
    if table is None or getattr(game, "fickle_passenger", False):
        raise ValueError(f"env: {game} has no complete transition table `P`, as FrozenLake, CliffWalking and Taxi have")
    n_states = len(table)
    n_actions = len(table[0])
    # Outcomes stay apart even where they lead to one state: a fall off the cliff pays less than a step into the wall.
    outcomes = [
        (state * n_actions + action, probability, n_states if ends else following, reward)
        for state in range(n_states)
        for action in range(n_actions)
        for probability, following, reward, ends in table[state][action]
        if probability != 0
    ]
    outcomes += [(n_states * n_actions + action, 1, n_states, 0) for action in range(n_actions)]
    row, probability, following, reward = validation.finite("env.P", outcomes).T.copy()
    n_rows = (n_states + 1) * n_actions
    row_starts = np.searchsorted(row, np.arange(n_rows + 1))
    totals = np.bincount(row.astype(np.int64), probability, n_rows)
    validation.distributions("env.P", totals.reshape(-1, n_actions, 1))
    moves = sparse.csr_array((probability, following.astype(np.int64), row_starts), shape=(n_rows, n_states + 1))
    levels, level = np.unique(reward, return_inverse=True)
    model = Model.from_rows(moves, np.outer(levels, shares), level, n_actions=n_actions, shared_state=False)
    start = getattr(game, "initial_state_distrib", np.full(n_states, 1 / n_states))
    return model, np.append(start, 0.0)


def with_end_state(features: Table, n_states: int) -> Table:
    """Give features for `n_states` a row of zeros for one more, and keep the type that tells their precision."""
    array = validation.finite("features", features)
    if array.ndim != 2 or len(array) != n_states:
        return features
    return np.pad(array, ((0, 1), (0, 0))).astype(np.float32 if validation.is_single(features) else np.float64)


def _unwrapped(env: str | gymnasium.Env) -> gymnasium.Env:
    if not isinstance(env, str | gymnasium.Env):
        raise ValueError(f"env: expected a Gymnasium environment or its id, got {env!r}")
    try:
        game = gymnasium.make(env) if isinstance(env, str) else env
    except gymnasium.error.Error as error:
        raise ValueError(f"env: {error}") from error
    while isinstance(game, gymnasium.Wrapper):
        if type(game).__module__ not in ("gymnasium.wrappers.common", "gymnasium.wrappers.rendering"):
            raise ValueError(
                f"env: its table `P` knows nothing of the wrapper {type(game).__name__}; pass env.unwrapped to do "
                "without it, or build the changed table with Problem.from_chain"
            )
        game = game.env
    return game
