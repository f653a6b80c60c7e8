"""What differs between PettingZoo's and Gymnasium's environments, for a briefing to read them all alike."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode, VectorEnv

from mamdp_env import validation

# Each is a parallel environment's dict by agent, or whatever a Gymnasium environment returns.
Observations = Any
Flags = Any


class Ends(NamedTuple):
    """The copies of a vector environment whose episodes ended in the last step, and what those copies then showed."""

    copies: np.ndarray = np.zeros(0, bool)
    seen: np.ndarray = np.zeros(0)  # empty if it is not known

    @classmethod
    def of(cls, copies: np.ndarray, observations: Observations) -> "Ends":
        return cls(copies, _numbers_of(observations, copies)) if np.count_nonzero(copies) else cls(copies)

    def not_yet_reset(self, observations: Observations, n_copies: int) -> np.ndarray:
        """Leave out the copies that show something else by now, since the user has reset them."""
        if len(self.copies) != n_copies:
            return np.zeros(n_copies, bool)
        waiting = self.copies.copy()
        if self.seen.size:
            now = _numbers_of(observations, waiting)
            before = self.seen.reshape(len(now), -1)
            if now.shape == before.shape:
                waiting[self.copies] = ~((now < before) | (now > before)).any(axis=1)  # a NaN is no change
        return waiting


def checked_mode(mode: object) -> AutoresetMode:
    """Return one of Gymnasium's kinds of automatic reset, given itself or its value."""
    try:
        return AutoresetMode(mode)
    except ValueError:
        raise ValueError(
            f"autoreset_mode: expected 'NextStep', 'SameStep' or 'Disabled', got {mode!r}; a vector environment "
            "must declare it in its `metadata`, or a team cannot tell its resets from its transitions"
        ) from None


def declared_mode(envs: VectorEnv) -> AutoresetMode:
    """Prefer the attribute, since Gymnasium's vector environments of one class overwrite each other's `metadata`."""
    return checked_mode(getattr(envs.unwrapped, "autoreset_mode", envs.metadata.get("autoreset_mode")))


def check_default_mode(rewards: np.ndarray, resetting: np.ndarray) -> None:
    """Refuse a step unless it bears out "NextStep": there a reset pays nothing, so every other step must pay."""
    if (rewards.any(axis=-1) == resetting).any():
        raise ValueError(
            "autoreset_mode: the briefing does not say when the environment resets, so a team cannot tell its resets "
            "from its transitions; use Briefing.for_env or envs.briefing, or give the Briefing an autoreset_mode"
        )


def before_reset(observations: Observations, ended: np.ndarray, infos: Mapping[str, Any] | None) -> Observations:
    """Return what the copies showed before those that `ended` were reset in the same step."""
    if infos is None or (ended.any() and "final_obs" not in infos):
        raise ValueError(
            "infos: this environment resets in the step that ends an episode, so the last observation is in "
            "infos['final_obs']; pass the infos that its step returned, as one dict"
        )
    finals = {copy: infos["final_obs"][copy] for copy in np.flatnonzero(ended).tolist()}
    return _with_rows(observations, finals) if finals else observations


def from_dicts(
    agents: Sequence[str],
    rewards: Mapping[str, float],
    observations: Observations,
    terminations: Flags,
    truncations: Flags,
) -> tuple[np.ndarray, bool, bool]:
    """Return the rewards `(agents,)`, and whether the episode terminated or was truncated."""
    parts = (rewards, observations, terminations, truncations)
    ending = any(terminations.values()) or any(truncations.values())
    if ending or min(map(len, parts)) < len(agents):
        gone = [agent for agent in agents if not all(agent in part for part in parts)]
        ended = [agent for agent in agents if terminations.get(agent) or truncations.get(agent)]
        if gone or 0 < len(ended) < len(agents):
            raise ValueError(f"{(gone or ended)[0]} left before the others; a TD team needs every agent in every step")
        if len({bool(terminations[agent]) for agent in agents}) > 1:
            raise ValueError("terminations: some agents terminated and others were truncated, but all share one state")
    try:
        vector = np.array([rewards[agent] for agent in agents], np.float64).reshape(len(agents))
    except KeyError as error:
        raise ValueError(f"rewards: there is none for {error}; a TD team needs every agent in every step") from None
    terminated = bool(terminations[agents[0]])
    return vector, terminated, terminated or bool(truncations[agents[0]])


def checked_features(
    features: Callable[[Observations], Any], agents: Sequence[str], n_features: int | None, observations: Observations
) -> np.ndarray:
    """Call a user's function, so that an error names it. A dict by agent becomes an axis of agents."""
    given = features(observations)
    if isinstance(given, Mapping):
        if missing := [agent for agent in agents if agent not in given]:
            raise ValueError(f"features: the function returned a dict with none for {missing[0]}")
        given = np.stack([given[agent] for agent in agents], axis=-2)
    vectors = validation.finite("features", given)
    if n_features and vectors.shape[-1:] != (n_features,):
        raise ValueError(f"features: expected shape (n_features,) = ({n_features},), got {vectors.shape}")
    return vectors


def act(
    policy: Callable[[Observations], Any] | None,
    spaces: Space | dict[str, Space],
    observations: Observations,
    rng: np.random.Generator,
) -> Any:
    """Return a user's actions, or else random ones from the space, or from each agent's."""
    if policy is not None:
        return policy(observations)
    if isinstance(spaces, dict):
        return {agent: act(None, space, observations, rng) for agent, space in spaces.items()}
    spaces.seed(int(rng.integers(2**32)))
    return spaces.sample()


def _numbers_of(batch: Observations, copies: np.ndarray) -> np.ndarray:
    """Return these copies' observations, which may be nested, as rows. Texts and graphs are left out."""
    if isinstance(batch, Mapping):
        batch = tuple(batch.values())
    if isinstance(batch, tuple):
        return np.hstack([_numbers_of(part, copies) for part in batch])
    rows = batch[copies] if np.shape(batch)[:1] == copies.shape and type(batch) is np.ndarray else np.zeros(0)
    return rows.reshape(np.count_nonzero(copies), -1)


def _with_rows(batch: Observations, rows: Mapping[int, Observations]) -> Observations:
    """Return a batch of observations, which may be nested, with some copies' replaced."""
    if isinstance(batch, Mapping):
        return {key: _with_rows(part, {copy: row[key] for copy, row in rows.items()}) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_with_rows(dict(enumerate(batch)), rows).values())
    merged = np.array(batch)
    merged[list(rows)] = list(rows.values())
    return merged
