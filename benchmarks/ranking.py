"""Ranks all learners, tuned and untuned. Run: python benchmarks/ranking.py > docs/ranking.md"""

import timing  # noqa: F401  # isort: skip

import itertools
from dataclasses import replace

import networkx as nx
import numpy as np
from plain_lstd import plain_lstd_errors
from scipy import stats

import cooplab
import ilc_env
import learners
from mamdp_env import Network, Problem, problems

STEPS, TRIALS = 20_000, 5
TUNING_SEEDS, SEEDS, FLEET_SEEDS = range(12), range(12, 112), range(12, 60)

REGULAR = nx.random_regular_graph(4, 20, seed=0)
ONE_WAY = nx.DiGraph([*((i, (i + 1) % 20) for i in range(20)), *((i, 0) for i in range(2, 20, 3))])
MATCHINGS = [nx.Graph([(i, (i + 1) % 20) for i in range(first, 20, 2)]) for first in (0, 1)]
SERVER = Network.server(20, period=50)


def garnet(network, **settings):
    return problems.garnet(50, 8, network, **settings), "iid"


def off_policy():
    """The policy favours the first of two actions, and each agent's behaviour is its own."""
    rng, like = np.random.default_rng(0), problems.garnet(50, 8, REGULAR)
    transitions = np.stack([problems.garnet(50, 8, REGULAR, seed=seed).transitions.toarray() for seed in (0, 1)], 1)
    rewards = like.rewards[..., None] + [0.0, 1.0]
    policy, behavior = np.tile([0.7, 0.3], (50, 1)), rng.dirichlet([20, 20], (20, 50))
    return Problem.from_mdp(transitions, rewards, policy, like.features, 0.9, REGULAR, behavior), "iid"


NETWORKS = {
    "Ring": garnet(nx.cycle_graph(20)),
    "Star": garnet(nx.star_graph(19)),
    "Lossy": garnet(Network(REGULAR, message_loss=0.2)),
    "Directed": garnet(ONE_WAY),
    "Delay": garnet(Network(REGULAR, delay=3)),
    "Switching": garnet(Network(MATCHINGS)),
    "Attacked": garnet(Network(nx.complete_graph(20), byzantine=[0, 5]), disagreement=0),
}
SAMPLES = {
    "Boyan": (problems.boyan_chain(nx.path_graph(10)), "markov"),
    "Farm": (problems.server_farm(nx.cycle_graph(10)), "markov"),
    "Own": garnet(REGULAR, shared_state=False),
    "Federated": garnet(SERVER, heterogeneity=0.5),
    "Off policy": off_policy(),
}
SCHEDULES = [
    learners.RobbinsMonro(start, offset, power=1)
    for start, offset in itertools.product([0.03, 0.1, 0.3, 1], [30, 100, 300, 1000, 3000, 10_000])
]
DEFAULTS = {name: getattr(learners, name)() for name in learners.td.__all__}
DEFAULTS |= {f"Averaged({name})": learners.Averaged(DEFAULTS[name]) for name in ("DistributedTDv2", "DiffusionTD")}
TD = {
    name: [learner] if "LSTD" in name else [replace(learner, step_size=x) for x in SCHEDULES]
    for name, learner in DEFAULTS.items()
}

FLEETS = {
    "Unlike": (ilc_env.Fleet(similarity=0.1, horizon=100), "iid"),
    "Alike": (ilc_env.Fleet(similarity=0.9, horizon=100), "iid"),
    "Servos": (ilc_env.plants.servo_fleet(horizon=100), "iid"),
}
ILC = {
    "JointKalman()": [learners.JointKalman()],
    "JointKalman(robust=False)": [learners.JointKalman(robust=False)],
    "JointKalman, given a similarity": [learners.JointKalman(similarity=x) for x in (0.1, 0.5, 0.9)],
    "IndependentKalman": [learners.IndependentKalman()],
    "NormOptimalILC": [learners.NormOptimalILC(change_penalty=x) for x in (0, 1e-4, 1e-3, 1e-2, 1, 4, 16)],
}

PAGE = """\
# Which learner when

| If | Use |
| --- | --- |
| Each agent can keep a features × features matrix | `ConsensusLSTD`, which needs no tuning |
| There are many features | `Averaged(DistributedTDv2())` untuned, or `ConsensusTD` with a tuned step |
| There is a server | `Averaged(DiffusionTD())`; on unlike chains, `ScaffoldTD` |
| The step must stay large | `DistributedTDv1`, `DistributedTDv2`, `TrackingTD` or `ScaffoldTD`, whose means are unbiased at a constant step |

[Your paper's setting](settings.md) names learners for each fault.

## Policy evaluation

`python benchmarks/ranking.py > docs/ranking.md` makes this page. A cell is the mean value error after {steps:,} steps, over
{seeds} seeds, as a multiple of plain least-squares TD's on all honest agents' samples. The first figure, with its paired
95% interval, is for a step size tuned over 24 schedules on {tuning} other seeds. **The figure in brackets is untuned.** Untuned,
on the median problem, version 2 ends at {plain:.0f} and its average at {averaged:.1f}. So few seeds can mislead the tuning,
which then does worse than the default.

"Cannot" means that the learner refuses the network, "fails" a ratio above a million, and † that the run says its
assumptions do not hold.

### By network

One garnet (50 states, 8 features, 20 agents, independent samples). "Lossy" is a 4-regular graph with 20% of messages
lost, and "Delay" the same graph with a delay of 3. "Switching" uses a ring's odd and even links in turn. "Attacked" is
a complete graph on which two agents flip their signs, and all have one reward.

{networks}

### By samples

Boyan's chain on a path and the server farm on a ring have 10 agents, and run along one shared trajectory. In the rest,
each of 20 agents has its own samples. "Own" is the garnet on the 4-regular graph. "Federated" has a heterogeneity of
0.5, and a server with a period of 50. In "Off policy" each agent has its own behaviour, and TD is stable.

{samples}

## Fleets

The tracking error after {trials} trials, over {fleet_seeds} seeds, for ten agents and 100 samples a trial. The yardstick is
the best in the column. "Unlike" and "Alike" are the paper's example at similarities of 0.1 and 0.9. The servos' loads
differ from the model's by up to 30%. The given similarity and `NormOptimalILC`'s `change_penalty` are tuned.

{fleets}

Use `JointKalman()` on real machines. Learning the model's error and the variances costs little where both are known to be
right, but there `robust=False` is faster. `IndependentKalman` is for machines that must not share data."""


def final_errors(problem, sampling, candidates, seeds):
    """Return the last errors `(candidates, seeds)`, and the first candidate's notes."""
    evaluates = isinstance(problem, Problem)
    results = cooplab.run(problem, candidates, STEPS if evaluates else TRIALS, seeds, sampling=sampling)
    return results["value_error" if evaluates else "tracking_error"].values[..., -1], results["notes"].values[0]


def measure(problem, sampling, candidates, default, seeds):
    """Return the errors of the best candidate and of the default, and a mark. None means a refusal of the network."""
    try:
        tuning, _ = final_errors(problem, sampling, candidates, TUNING_SEEDS)
    except ValueError as error:
        if "directed" not in str(error) and "trim" not in str(error):
            raise
        return None
    best = candidates[tuning.mean(axis=1).argmin()]
    errors, notes = final_errors(problem, sampling, [best] if default in (None, best) else [best, default], seeds)
    return errors, "†" * any(word in notes for word in ("assumptions", "tolerates", "bias"))


def rounded(ratio, digits):
    return f"{float(f'{ratio:.{digits}g}'):,g}" if ratio < 1e6 else "fails"


def column(problem, sampling, learners, seeds):
    """Return each learner's tuned and untuned ratio to the yardstick, and its cell."""
    found = {name: measure(problem, sampling, each, DEFAULTS.get(name), seeds) for name, each in learners.items()}
    if isinstance(problem, Problem):
        yardstick = plain_lstd_errors(problem, STEPS, seeds, sampling)
    else:
        yardstick = min((errors[0] for errors, _ in found.values()), key=np.mean)
    cells = dict.fromkeys(found, (np.inf, np.inf, "cannot"))
    for name in filter(found.get, found):
        errors, mark = found[name]
        ratios = errors.mean(axis=1) / yardstick.mean()
        cell = rounded(ratios[0], 3)
        if cell != "fails":  # the margin is that of a ratio of paired means
            spread = stats.sem(errors[0] / errors[0].mean() - yardstick / yardstick.mean())
            margin = stats.t.ppf(0.975, len(seeds) - 1) * spread
            cell += f"±{margin:.0%}" * bool(margin >= 0.005)
        if len(ratios) > 1:
            cell += f" ({rounded(ratios[1], 2)})"
        cells[name] = ratios[0], ratios[-1], cell + mark
    return cells


def columns_of(tasks, learners, seeds):
    return {name: column(*task, learners, seeds) for name, task in tasks.items()}


def medians(columns, learner):
    """Return a learner's median ratio, tuned and untuned. A refusal counts as the worst."""
    return np.median([cells[learner][:2] for cells in columns.values()], axis=0)


def table(columns):
    order = sorted(next(iter(columns.values())), key=lambda name: medians(columns, name)[0])
    rows = [
        ["Learner", *columns],
        ["---"] * (1 + len(columns)),
        *([name, *(cells[name][2] for cells in columns.values())] for name in order),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def page(networks, samples, fleets):
    plain, averaged = (
        medians(networks | samples, name)[1] for name in ("DistributedTDv2", "Averaged(DistributedTDv2)")
    )
    tables = {"networks": table(networks), "samples": table(samples), "fleets": table(fleets)}
    counts = {"tuning": len(TUNING_SEEDS), "seeds": len(SEEDS), "fleet_seeds": len(FLEET_SEEDS)}
    return PAGE.format(steps=STEPS, trials=TRIALS, plain=plain, averaged=averaged, **counts, **tables)


if __name__ == "__main__":
    print(page(columns_of(NETWORKS, TD, SEEDS), columns_of(SAMPLES, TD, SEEDS), columns_of(FLEETS, ILC, FLEET_SEEDS)))
