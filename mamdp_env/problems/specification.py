"""The recipe of a problem, for Python and study files alike: a builder, and copies of its arguments."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import gymnasium
import numpy as np

from mamdp_env.network import Network
from mamdp_env.problems.process import Definition, Policies

#: Every builder takes these keys. Where it has no such argument, they replace what it made; None leaves that.
COMMON_KEYS = ("features", "discount", "shared_state")
#: A change to one of these keys undoes an earlier replacement that would hide it.
HIDDEN_BY = {"n_features": "features", "policy": "policies"}


@dataclass(frozen=True, eq=False)
class Specification:
    """What `Problem.from_specification` builds. Sweeps and `Problem.replace` edit it.

    Attributes
    ----------
    builder : callable
        A function of `mamdp_env.problems`, or one of `Problem`'s `from_...` methods.
    arguments : dict
        All its arguments, defaults included.
    policies : list of (states, actions), optional
        The tables from `Problem.with_policy`, which take the place of the builder's policy but not of its start.

    Examples
    --------
    >>> from mamdp_env import Problem, problems
    >>> recipe = Specification.of(problems.garnet, n_states=10, n_features=3, network=[[0, 1], [1, 0]])
    >>> Problem.from_specification(recipe.replace(n_states=20))
    Problem(2 agents, 20 states, 3 features, discount 0.9)
    """

    builder: Callable[..., object]
    arguments: Mapping[str, object]
    policies: Policies | None = None

    @classmethod
    def of(cls, builder: Callable[..., object], /, **arguments: object) -> "Specification":
        """Check the keys and copy the values, without building anything.

        Parameters
        ----------
        builder : callable
        **arguments
            The builder's own. Any builder also takes `features`, `discount` and `shared_state`.
        """
        parameters = inspect.signature(builder).parameters.values()
        defaults = dict.fromkeys(COMMON_KEYS) | {parameter.name: parameter.default for parameter in parameters}
        specification = cls(builder, defaults).replace(**arguments)
        for key, value in specification.arguments.items():
            if value is inspect.Parameter.empty:
                raise TypeError(f"{builder.__name__}: the argument {key!r} is missing")
        return specification

    @staticmethod
    def keys_of(builder: Callable[..., object]) -> list[str]:
        """Return all the keys that a builder takes."""
        return list(dict.fromkeys([*inspect.signature(builder).parameters, *COMMON_KEYS]))

    @property
    def settings(self) -> dict[str, object]:
        """Every key that `replace` takes, with its value."""
        return dict(self.arguments) if self.policies is None else {**self.arguments, "policies": self.policies}

    def replace(self, **changes: object) -> "Specification":
        """Return the recipe with other values for some of its `settings`."""
        for key in changes:
            if key not in self.settings:
                raise ValueError(f"{key}: there is no such setting; this problem has {', '.join(self.settings)}")
        undone = {HIDDEN_BY[key]: None for key in changes if HIDDEN_BY.get(key) in self.settings}
        settings = self.settings | undone | {key: _copied(key, value) for key, value in changes.items()}
        policies = None if self.policies is None else settings.pop("policies")
        return dataclasses.replace(self, arguments={**self.arguments, **settings}, policies=policies)  # type: ignore[arg-type]

    def definition(self) -> Definition:
        """Call the builder."""
        arguments = dict(self.arguments)
        takes = inspect.signature(self.builder).parameters
        overrides = {key: arguments.pop(key) for key in COMMON_KEYS if key not in takes}
        given = {key: value for key, value in overrides.items() if value is not None}
        return inspect.unwrap(self.builder)(**arguments) | given  # the function under `@builder`


def _copied(key: str, value: object) -> object:
    """Return a copy, so that later changes to the user's objects reach no problem that is built again."""
    if key == "network":
        return Network.of(value)
    if isinstance(value, gymnasium.Env):  # only its tables, since a window cannot be copied
        env = copy.copy(value)
        for name in vars(env).keys() & {"env", "P", "initial_state_distrib"}:
            setattr(env, name, _copied(name, getattr(env, name)))
        return env
    if type(value) is np.ndarray and 0 in value.strides:  # a broadcast view may be far larger than memory
        stored = tuple(slice(1) if stride == 0 else slice(None) for stride in value.strides)
        return np.broadcast_to(value[stored].copy(), value.shape)
    return copy.deepcopy(value)
