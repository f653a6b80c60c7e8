"""Ranks all learners, tuned, on a fixed set of problems. Run: python benchmarks/ranking.py > docs/ranking.md"""

import timing  # noqa: F401  # isort: skip

import networkx as nx
import numpy as np
from scipy import stats

import cooplab
import ilc_env
import learners
from mamdp_env import Network, problems

STEPS, SEEDS = 20_000, 24
REGULAR = nx.random_regular_graph(4, 20, seed=0)
ONE_WAY = nx.DiGraph([*((i, (i + 1) % 20) for i in range(20)), *((i, 0) for i in range(2, 20, 3))])
PROBLEMS = {
    "Ring": (problems.garnet(50, 8, nx.cycle_graph(20)), "iid"),
    "Star": (problems.garnet(50, 8, nx.star_graph(19)), "iid"),
    "4-regular": (problems.garnet(50, 8, REGULAR), "iid"),
    "Lossy": (problems.garnet(50, 8, Network(REGULAR, message_loss=0.2)), "iid"),
    "Directed": (problems.garnet(50, 8, ONE_WAY), "iid"),
    "Boyan": (problems.boyan_chain(nx.path_graph(10)), "markov"),
    "Farm": (problems.server_farm(nx.cycle_graph(10)), "markov"),
}
SCHEDULES = {
    "step_size.start": [0.02, 0.05, 0.1, 0.2, 0.5, 1.0],
    "step_size.offset": [30, 100, 300, 1000, 3000, 10_000],
}
STEPPED = [
    "CentralizedTD",
    "DistributedTDv1",
    "DistributedTDv2",
    "ConsensusTD",
    "TrackingTD",
    "PushSumTD",
    "IndependentTD",
]
TD = {name: (getattr(learners, name)(step_size=learners.RobbinsMonro(1, power=1)), SCHEDULES) for name in STEPPED}
TD |= {"CentralizedLSTD": (learners.CentralizedLSTD(), {}), "ConsensusLSTD": (learners.ConsensusLSTD(), {})}

FLEETS = {
    "Unlike": (ilc_env.Fleet(similarity=0.1, horizon=100), "iid"),
    "Alike": (ilc_env.Fleet(similarity=0.9, horizon=100), "iid"),
    "Servos": (ilc_env.plants.servo_fleet(horizon=100), "iid"),
}
ILC = {
    "JointKalman()": (learners.JointKalman(), {}),
    "JointKalman, given a similarity": (learners.JointKalman(), {"similarity": [0.1, 0.5, 0.9]}),
    "IndependentKalman": (learners.IndependentKalman(), {}),
    "NormOptimalILC": (learners.NormOptimalILC(), {"change_penalty": [0, 1e-4, 1e-3, 1e-2, 1, 4, 16]}),
}

PAGE = """\
# Which learner when

`python benchmarks/ranking.py > docs/ranking.md` makes this page. Each cell is a learner's mean final error as a
multiple of the best in its column, with the half-width of that ratio's paired 95% interval. Settings are tuned for each
problem on {half} seeds, and reported on {half} others. Rows are in the order of their geometric means.

## Policy evaluation

The value error after {steps:,} steps. The step size is `RobbinsMonro(start, offset, power=1)`, tuned over six starts from
0.02 to 1 and six offsets from 30 to 10,000; all other settings are the defaults. The first five problems are one garnet
(50 states, 8 features, 20 agents, independent samples) on five networks. "Lossy" is the 4-regular graph with 20% of
messages lost. Boyan's chain on a path and the server farm on a ring have 10 agents, and run along one trajectory.

{td}

"Cannot" means that the learner refuses the network, and † that the run says its assumptions do not hold.

| If | Use |
| --- | --- |
| The policy is fixed, and each agent can keep a features × features matrix | `ConsensusLSTD`. It needs no tuning, and copes with every network here. |
| There are many features | `ConsensusTD`, with a step that falls fast. It sends one vector, and offers traces. |
| The same, and links are one-way | `PushSumTD` |
| The step must stay large, as for a critic, or the agents' rewards [differ widely](baselines.md#faulty-networks) | `DistributedTDv2`, `DistributedTDv1` or `TrackingTD`, whose means are unbiased at a constant step. `TrackingTD` is the best of them on a long ring, but must lose no message. |
| You want references | `CentralizedLSTD` is the statistical limit, `CentralizedTD` is TD without a network, and `IndependentTD` never talks. |

## Fleets

The tracking error after 5 trials, for ten agents and 100 samples a trial. "Unlike" and "Alike" are the paper's example
at similarities of 0.1 and 0.9. The servos' loads differ from the model's by up to 30%. The given similarity and
`NormOptimalILC`'s `change_penalty` are tuned.

{ilc}

Use `JointKalman()`, which needs no tuning. Give it a similarity only to reproduce the paper. `IndependentKalman` is for
machines that must not share data, and `NormOptimalILC` for when nothing is known about the noise."""


def tuned_errors(problem, sampling, learner, grid, steps):
    """Return each reported seed's final error and a mark, or None if the learner refuses the problem."""
    sweep = {f"learners.*.{name}": values for name, values in grid.items()}
    try:
        results = cooplab.run(problem, learner, steps, SEEDS, sampling=sampling, sweep=sweep)
    except ValueError as error:
        if "directed" not in str(error):
            raise
        return None
    results = cooplab.best(results) if sweep else results.isel(seed=slice(SEEDS // 2, None))
    errors = results["value_error" if "value_error" in results else "tracking_error"].values[0, :, -1]
    return errors, "†" * ("assumptions" in results["notes"].item())


def column(found):
    """Return each learner's ratio to the best, and its cell. The margin is that of a ratio of paired means."""
    best = min((errors for errors, _ in filter(None, found.values())), key=np.mean)
    cells = dict.fromkeys(found, (np.nan, "cannot"))
    for name in filter(found.get, found):
        errors, mark = found[name]
        ratio, spread = errors.mean() / best.mean(), stats.sem(errors / errors.mean() - best / best.mean())
        margin = f" ±{stats.t.ppf(0.975, len(errors) - 1) * spread:.0%}" * (errors is not best)
        cells[name] = ratio, f"{float(f'{ratio:.3g}'):,g}{margin}{mark}"
    return cells


def ranking(tasks, candidates, steps):
    columns = [
        column({name: tuned_errors(*task, *x, steps) for name, x in candidates.items()}) for task in tasks.values()
    ]
    order = sorted(candidates, key=lambda name: np.nanmean([np.log(cells[name][0]) for cells in columns]))
    rows = [
        ["Learner", *tasks],
        ["---"] * (1 + len(tasks)),
        *([name, *(cells[name][1] for cells in columns)] for name in order),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    print(PAGE.format(half=SEEDS // 2, steps=STEPS, td=ranking(PROBLEMS, TD, STEPS), ilc=ranking(FLEETS, ILC, 5)))
