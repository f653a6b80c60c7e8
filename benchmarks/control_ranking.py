"""How the problems with local states rank learners, and how often `evaluate`'s intervals are right. Needs PyTorch.

Run: python benchmarks/control_ranking.py [table] [picture] [coverage]
"""

import itertools
import runpy
import sys
from pathlib import Path

import timing  # isort: skip  # noqa: F401 (it holds BLAS to one thread, before NumPy loads)

import networkx as nx
import numpy as np
from matplotlib.figure import Figure

import cooplab
import learners
from mamdp_env import evaluate, oracle, problems

ROOT = Path(__file__).parents[1]
STEPS, SEEDS = 204_800, 3  # as many steps as the PPO example takes
BUILDERS = (problems.epidemic, problems.sysadmin, problems.channel_choice)
TABULAR = {
    "independent Q": learners.IndependentQ(),
    "selfish actor-critic": learners.ScalableActorCritic(hops=0),
    "scalable actor-critic": learners.ScalableActorCritic(),
}


def best_blind(problem):
    """Return the value of the best deterministic policy that all agents share and that reads only the own state."""
    choices = itertools.product(np.eye(2), repeat=2)
    return max(evaluate(problem, lambda seen, by_state=by_state: seen[:2] @ by_state).value for by_state in choices)


def optimum(problem):
    return problem.start @ oracle.optimal_value(problem)


def table():
    example = runpy.run_path(str(ROOT / "examples/trainers/mappo.py"))
    example["torch"].set_num_threads(1)
    for build in BUILDERS:
        problem = build(nx.petersen_graph())
        floor, best = best_blind(problem), optimum(problem)
        others = [optimum(build(graph)) for graph in (nx.cycle_graph(10), nx.empty_graph(10))]
        print(f"{build.__name__}: blind {floor:.2f}, best {best:.2f}; on a ring {others[0]:.2f}, alone {others[1]:.2f}")
        values = dict(
            zip(TABULAR, cooplab.run(problem, TABULAR, STEPS, SEEDS)["policy_value"].values[..., -1], strict=True)
        )
        for name, critic in example["CRITICS"].items():
            policies = (example["train"](problem, critic, seed=seed) for seed in range(SEEDS))
            values[name] = np.array([evaluate(problem, policy, show_actions=False).value for policy in policies])
        for name, found in values.items():
            shares = ", ".join(f"{share:.0%}" for share in (found - floor) / (best - floor))
            print(
                f"    {name}: {found.mean():.2f}, {(found.mean() - floor) / (best - floor):.0%} ({shares})", flush=True
            )


def picture():
    figure = Figure((10, 3.4), dpi=130, layout="constrained")
    for axes, build in zip(figure.subplots(1, 3), BUILDERS, strict=True):
        problem = build(nx.petersen_graph())
        values = cooplab.run(problem, TABULAR, STEPS, SEEDS)["policy_value"].sel(step=slice(300, None))
        for name, colour in zip(TABULAR, ("#D55E00", "#E69F00", "#0072B2"), strict=True):
            curves = values.sel(learner=name)
            axes.plot(curves.step, curves.mean("seed"), color=colour, label=name)
            axes.fill_between(curves.step, curves.min("seed"), curves.max("seed"), color=colour, alpha=0.2, lw=0)
        floor, best = best_blind(problem), optimum(problem)
        axes.axhline(best, color="black", lw=1, label="optimum")
        axes.axhline(floor, color="grey", lw=1, ls="--", label="best that ignores the neighbours")
        limits = max(axes.get_ylim()[0], 3 * floor - 2 * best - 2), best + (best - floor) / 8
        axes.set(xscale="log", xlabel="steps", title=build.__name__, xmargin=0, ylim=limits)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("exact value of the policy")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(ROOT / "docs/images/control-ranking.png")


def coverage(trials=500):
    """At 50 episodes, the fewest that `evaluate` plays by default."""
    rng = np.random.default_rng(0)
    for build in BUILDERS:
        problem = build(nx.lollipop_graph(3, 2), discount=0.8)
        policy = [rng.dirichlet([1, 1], table.shape[:-1]) for table in problem.rewards]
        value = evaluate(problem, policy).value
        scores = (evaluate(problem, policy, exact=False, episodes=50, seed=seed) for seed in range(trials))
        print(f"{build.__name__}: {np.mean([low <= value <= high for _, (low, high), _ in scores]):.1%} of {trials}")


if __name__ == "__main__":
    parts = {"table": table, "picture": picture, "coverage": coverage}
    for part in sys.argv[1:] or parts:
        parts[part]()
