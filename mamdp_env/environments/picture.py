"""The picture that the environment renders."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.sparse import csgraph

from mamdp_env.network import Network
from mamdp_env.oracle import value_function
from mamdp_env.problems.problem import Problem
from mamdp_env.problems.protocol import AnyProblem

BLUE = "#0072B2"
ORANGE = "#D55E00"
PALE = "#C6DBEC"
GREY = "#999999"
ARROW = {"arrowstyle": "-|>", "color": GREY, "linewidth": 0, "mutation_scale": 20}
SIZE = (9.6, 4.8)
MAX_BARS = 60
MAX_NUMBERED = 40
MAX_LAID_OUT = 150
MAX_LINKS = 4000


class Frame(NamedTuple):
    """What changes from frame to frame."""

    step: int
    states: np.ndarray  # (1,) where the state is shared, and else (agents,)
    actions: np.ndarray | None  # (agents,); None before the first step
    delivered: np.ndarray | None  # (links,); None where everything arrived


class Picture(ABC):
    """The network with the last actions and lost messages, beside a panel for the kind of problem and the rewards."""

    def __init__(self, problem: AnyProblem) -> None:
        self._problem: Any = problem
        self._network = problem.network
        self._n_actions = max(problem.briefing.n_actions)
        self._places = _places(problem.network)
        self._window: Figure | None = None

    def as_array(self, frame: Frame) -> np.ndarray:
        """Return the picture as bytes `(height, width, 3)`."""
        canvas = FigureCanvasAgg(self._draw(Figure(SIZE, dpi=100), frame))
        canvas.draw()
        return np.array(canvas.buffer_rgba())[..., :3].copy()

    def show(self, frame: Frame, seconds: float) -> None:
        """Show the picture in a window."""
        from matplotlib import pyplot

        self._window = self._draw(self._window or pyplot.figure(figsize=SIZE), frame)
        if self._window.canvas.required_interactive_framework:
            pyplot.pause(seconds)

    def close(self) -> None:
        """Close the window, if there is one."""
        if self._window is not None:
            from matplotlib import pyplot

            pyplot.close(self._window)
            self._window = None

    def _draw(self, figure: Figure, frame: Frame) -> Figure:
        figure.clear()
        # The panels and their limits are fixed, so that nothing jumps about in a film.
        team = figure.add_axes((0.02, 0.09, 0.44, 0.82))
        states = figure.add_axes((0.55, 0.61, 0.43, 0.3))
        agents = figure.add_axes((0.55, 0.11, 0.43, 0.3))
        self._draw_agents(team, *self._shading(frame))
        self._draw_links(team, frame.delivered)
        if team.get_legend_handles_labels()[0]:
            team.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=4, frameon=False, fontsize=9)
        team.set(xlim=(-1.15, 1.15), ylim=(-1.12, 1.12))
        team.set_axis_off()
        team.set_title(f"Step {frame.step}", loc="left")
        self._draw_panel(states, frame)

        rewards = np.array([table[tuple(frame.states[scope])] for table, scope in self._rewards])
        _profile(agents, rewards, "agent", "Expected reward in this state")
        agents.axhline(rewards[self._network.honest].mean(), color=ORANGE, linewidth=1.2, label="mean")
        agents.update_datalim([(0, bound(table)) for table, _ in self._rewards for bound in (np.min, np.max)])
        agents.autoscale_view()
        agents.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderaxespad=0, fontsize=9)
        return figure

    @property
    @abstractmethod
    def _rewards(self) -> list[tuple[np.ndarray, list[int]]]:
        """Each agent's table of expected rewards, and which of the states index it."""

    @abstractmethod
    def _draw_panel(self, axes: Axes, frame: Frame) -> None:
        """Draw the upper panel on the right."""

    def _shading(self, frame: Frame) -> tuple[str, int, np.ndarray | None]:
        """Return what the agents' shades stand for, how many there are, and each agent's."""
        return "action", self._n_actions, frame.actions

    def _draw_agents(self, axes: Axes, meaning: str, n_shades: int, levels: np.ndarray | None) -> None:
        n_agents = self._network.n_agents
        shades = colormaps["Blues"](np.linspace(0.2, 0.85, n_shades))
        colours = np.ones((n_agents, 4)) if levels is None else shades[levels]
        size = np.clip(6000 / n_agents, 14, 600)
        x, y = self._places.T
        edges = np.where(self._network.honest, BLUE, ORANGE).tolist()
        widths = np.where(self._network.honest, min(1, 60 / n_agents), 3).tolist()
        axes.scatter(x, y, s=size, c=colours, edgecolors=edges, linewidths=widths, zorder=3)
        for agent in range(n_agents if n_agents <= MAX_NUMBERED else 0):
            ink = "white" if colours[agent, 0] < 0.4 else "black"
            axes.annotate(str(agent), self._places[agent], color=ink, ha="center", va="center_baseline", fontsize=9)
        for level in sorted({0, n_shades // 2, n_shades - 1}) if n_shades > 1 else ():
            axes.scatter([], [], 80, color=shades[level], edgecolors=BLUE, label=f"{meaning} {level}")
        if self._network.byzantine:
            axes.scatter([], [], 80, color="white", edgecolors=ORANGE, linewidths=2, label="attacker")

    def _draw_links(self, axes: Axes, delivered: np.ndarray | None) -> None:
        """Mark a lost message on the receiver's half of its link."""
        network = self._network
        n_links = len(network.senders)
        shown = np.random.default_rng(0).permutation(n_links)[:MAX_LINKS]
        starts = self._places[network.senders[shown]]
        ends = self._places[network.receivers[shown]]
        if network.is_server:  # it stands in the middle
            starts = np.zeros_like(ends)
            axes.scatter(0, 0, s=300, c=GREY, marker="s", zorder=3)
        style = {"linewidth": np.clip(12 / np.sqrt(1 + n_links), 0.1, 2), "alpha": min(1, 800 / (1 + len(shown)))}
        label = "some of the links" if n_links > MAX_LINKS else None
        axes.add_collection(LineCollection(list(np.stack([starts, ends], 1)), color=GREY, label=label, **style))
        if "directed" in network.flaws and network.n_agents <= MAX_NUMBERED:
            for start, tip in zip(starts, (starts + 2 * ends) / 3, strict=True):
                axes.annotate("", tip, start, arrowprops=ARROW, zorder=1)
        if not network.steady:
            halves = np.stack([(starts + ends) / 2, ends], 1)[[] if delivered is None else ~delivered[shown]]
            axes.add_collection(LineCollection(list(halves), color=ORANGE, label="nothing heard", **style))


class TabularPicture(Picture):
    """The panel shows the states' values."""

    @cached_property
    def _rewards(self) -> list[tuple[np.ndarray, list[int]]]:
        return [(table, [agent % len(self._problem.shape)]) for agent, table in enumerate(self._problem.rewards)]

    @cached_property
    def _values(self) -> np.ndarray:
        return value_function(self._problem)

    def _draw_panel(self, axes: Axes, frame: Frame) -> None:
        _profile(axes, self._values, "state", "Exact value of the problem's policy")
        axes.plot(frame.states, self._values[frame.states], "o", color=ORANGE, clip_on=False, zorder=3)


class LocalPicture(Picture):
    """The agents are shaded by their states, and the panel shows their last actions."""

    @cached_property
    def _rewards(self) -> list[tuple[np.ndarray, list[int]]]:
        return [(self._problem.under_policy(scope[0])[1], scope) for scope in self._problem.scopes]

    def _shading(self, frame: Frame) -> tuple[str, int, np.ndarray | None]:
        return "state", max(self._problem.shape), frame.states

    def _draw_panel(self, axes: Axes, frame: Frame) -> None:
        _profile(axes, 0 * frame.states if frame.actions is None else frame.actions, "agent", "Last action")
        axes.set(ylim=(0, self._n_actions - 0.9), yticks=[0, self._n_actions - 1])


def picture_of(problem: AnyProblem) -> Picture:
    """Return what draws this kind of problem."""
    return TabularPicture(problem) if isinstance(problem, Problem) else LocalPicture(problem)


def _places(network: Network) -> np.ndarray:
    """Return each agent's place in the unit square about 0, `(agents, 2)`. A large team stands in a circle."""
    agents = nx.empty_graph(network.n_agents)
    if network.n_agents > MAX_LAID_OUT or network.is_server:
        return np.array(list(nx.circular_layout(agents).values()))
    hops = csgraph.shortest_path(network.incoming, directed=False, unweighted=True)
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() + 1  # keeps separate parts side by side
    distances = {agent: dict(enumerate(row)) for agent, row in enumerate(hops**0.7)}  # leaves room around hubs
    return np.array(list(nx.kamada_kawai_layout(agents, distances).values()))


def _profile(axes: Axes, heights: np.ndarray, across: str, title: str) -> None:
    """Draw one height for each state or agent: as bars, or as dots where those would be too thin."""
    if len(heights) <= MAX_BARS:
        axes.bar(range(len(heights)), heights, color=PALE, edgecolor=BLUE, linewidth=0.6)
    else:
        axes.plot(heights, ".", color=BLUE, markersize=3)
    axes.set_xlabel(across, labelpad=1)
    axes.set_title(title, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
