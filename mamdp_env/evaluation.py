"""The score of any policy on any problem: exact where it can be, and else from episodes."""

import functools
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import stdtrit

from mamdp_env import validation
from mamdp_env.environments.acting import Actor
from mamdp_env.environments.transitions import running_totals
from mamdp_env.environments.vector import VectorMDP
from mamdp_env.oracle.control import exact_cost, start_value
from mamdp_env.problems.policies import Answers, NoExactValue, one_each
from mamdp_env.problems.protocol import AnyProblem

TAIL = 1e-5  # the weight of the rewards after an episode is cut off
MAX_STEPS = 200_000  # in an episode
AGENT_STEPS = 2e6  # that the default number of episodes aims at
BATCH = 2**22  # numbers in the observations of the episodes that run side by side

Act = Callable[[np.ndarray], Any]


class Score(NamedTuple):
    """The expected discounted sum of the honest agents' mean reward, from the problem's start.

    Attributes
    ----------
    value : float
    interval : (float, float)
        Proved bounds on an exact value, and else a 95% confidence interval.
    exact : bool

    Examples
    --------
    >>> Score(-6.2, (-6.3, -6.1), exact=False).interval
    (-6.3, -6.1)
    """

    value: float
    interval: tuple[float, float]
    exact: bool


def evaluate(
    problem: AnyProblem,
    policy: Any,
    *,
    episodes: int | None = None,
    seed: int = 0,
    exact: bool | None = None,
    show_actions: bool = True,
    message_size: int = 0,
    dtype: DTypeLike = np.float32,
) -> Score:
    """Score a policy: exactly if it is a function of the state and the team is small enough, and else from episodes.

    Parameters
    ----------
    problem : Problem or LocalProblem
    policy : table, function, a list or dict of one for each agent, or an object with `act`
        A function maps one agent's observation to its action probabilities. An object may have a memory: `act` maps
        the dict of observations to a dict of actions, and its `reset()`, if any, is called before each episode. If it
        has `messages(observations)`, the dict that this returns is published after each `act`.
    episodes : int, optional
        How many to play, if any are. By default from 50 to 1,000, and fewer for a large team or an object.
    seed : int
        It sets the episodes. Policies that are scored with one seed meet the same luck.
    exact : bool, optional
        True refuses to play episodes, and False plays them in any case.
    show_actions, message_size, dtype
        Those of the environment in which the policy was trained.

    Returns
    -------
    Score

    Examples
    --------
    >>> import networkx as nx
    >>> from mamdp_env import problems
    >>> score = evaluate(problems.epidemic(nx.cycle_graph(6)), lambda observation: [1, 0])
    >>> round(score.value, 4), score.exact
    (-11.8707, True)
    """
    settings: dict[str, Any] = {"show_actions": show_actions, "message_size": message_size, "dtype": dtype}
    seed = validation.count("seed", seed, least=0)
    episodes = None if episodes is None else validation.count("episodes", episodes, least=2)
    play = functools.partial(VectorMDP, max_cycles=MAX_STEPS + 1, **settings)
    envs = play(problem=problem)  # which checks the problem and the settings
    if exact is not False:
        with suppress(*[] if exact else [NoExactValue]):
            if hasattr(policy, "act"):
                raise NoExactValue("policy: an object with `act` has no exact value; pass a function or a table")
            exact_cost(problem)
            value, error = start_value(problem.with_policy(policy, **settings))
            return Score(value, (value - error, value + error), exact=True)

    if bool(message_size) != (hasattr(policy, "act") and hasattr(policy, "messages")):
        raise ValueError(
            "message_size: to send messages, a policy needs both their size and the methods `act` and `messages`; "
            "with either alone, its agents would hear nothing"
        )
    briefing = problem.briefing
    horizon = math.log(TAIL) / math.log(max(briefing.discount, TAIL)) if briefing.discount < 1 else 100
    most = 200 if hasattr(policy, "act") else 1000  # an object plays one episode at a time
    episodes = episodes or int(np.clip(AGENT_STEPS / (horizon * briefing.n_agents), 50, most))
    n_copies = int(np.clip(BATCH // math.prod(envs.observation_space.shape or ()), 1, episodes))
    *seeds, action_seed = np.random.default_rng(seed).integers(2**62, size=math.ceil(episodes / n_copies) + 1).tolist()
    if hasattr(policy, "act"):
        returns = [_returns(envs, _alone(envs, policy), seeds[0] + episode) for episode in range(episodes)]
    else:
        functions = one_each(policy, briefing.n_agents, math.inf)  # tables are the problem's to split
        if callable(functions[0]):
            envs = play(problem=problem, num_envs=n_copies)
            answers = Answers(functions, briefing.n_actions)
            actor: Any = Actor(envs.layout, lambda observations: running_totals(answers(observations)))
        else:
            envs = play(problem=problem.with_policy(policy).on_policy(), num_envs=n_copies)
            actor = envs.briefing.policy
        act = functools.partial(actor, rng=np.random.default_rng(action_seed))
        returns = [_returns(envs, act, first) for first in seeds]
    totals = np.hstack(returns)[:episodes]
    value = float(totals.mean())
    margin = float(stdtrit(episodes - 1, 0.975) * totals.std(ddof=1) / math.sqrt(episodes))
    margin += 2 * TAIL * abs(value)  # for what was cut off, which counts only where chance plays no part
    return Score(value, (value - margin, value + margin), exact=False)


def _alone(envs: VectorMDP, player: Any) -> Act:
    """Begin an episode for an object that plays one copy, on dicts."""
    agents = envs.briefing.agents
    if hasattr(player, "reset"):
        player.reset()

    def act(observations: np.ndarray) -> np.ndarray:
        seen = dict(zip(agents, observations[0], strict=True))
        actions = player.act(seen)
        if hasattr(player, "messages"):
            sent = player.messages(seen)
            envs.publish([[sent[agent] for agent in agents]])
        return np.reshape([actions[agent] for agent in agents], (1, -1))

    return act


def _returns(envs: VectorMDP, act: Act, seed: int) -> np.ndarray:
    """Play an episode in each copy, and return the team's returns."""
    discount = envs.briefing.discount
    observations, _ = envs.reset(seed=seed)
    running = np.tile(envs.problem.network.shares, (envs.num_envs, 1))  # each agent's share, until its episode ends
    totals = np.zeros(envs.num_envs)
    for step in range(MAX_STEPS):
        observations, rewards, terminations, _, info = envs.step(act(observations))
        totals += discount**step * np.vecdot(running, rewards)
        running *= ~(terminations[:, None] | info.get("restarted", False))
        if not running.any() or discount ** (step + 1) <= TAIL:
            return totals
    raise ValueError(f"discount: an episode still counts after {MAX_STEPS:,} steps; lower the discount")
