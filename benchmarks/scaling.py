"""How cost and memory scale. Run: python benchmarks/scaling.py, on Linux with at least two cores."""

import subprocess
import sys
import time

from timing import best_times, hardware  # isort: skip

import networkx as nx
from pettingzoo import ParallelEnv

import cooplab
import learners
import mamdp_env
from mamdp_env import Problem, problems

V2 = learners.DistributedTDv2()


def regular(n_agents):
    return nx.random_regular_graph(4, n_agents, seed=1)


def running(problem, learner=V2, steps=20_000, seeds=4, threads=1, **settings):
    return lambda: cooplab.run(problem, learner, steps, seeds, threads=threads, **settings)


def ratio(label, first, *others, **options):
    times = best_times(dict(enumerate([first, *others])), **options)
    print(f"| {label} | {times.pop(0) / min(times.values()):.2f} |", flush=True)


class Idle(ParallelEnv):
    """It does nothing but return the fresh dicts that the API demands."""

    agents = tuple(f"agent_{agent}" for agent in range(10))

    def step(self, actions):
        return *(dict.fromkeys(self.agents, x) for x in (None, 0.0, False, False)), {agent: {} for agent in self.agents}


def stepping(env):
    actions = dict.fromkeys(env.agents, 0)

    def steps():
        for _ in range(20_000):
            env.step(actions)

    return steps


def in_a_new_process(label, network, steps, seeds):
    code = f"""
import re, time, warnings, networkx as nx, cooplab.running.runner, learners, mamdp_env
warnings.simplefilter("ignore")
began = time.process_time()
cooplab.run(mamdp_env.problems.garnet(100, 10, nx.{network}), learners.DistributedTDv2(), {steps}, {seeds})
peak = int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1])
print(f"{{peak / 1024:.0f}} MiB, {{time.process_time() - began:.1f}} s")
"""
    print(f"| {label} | {subprocess.check_output([sys.executable, '-c', code], text=True).strip()} |", flush=True)


def main():
    print(hardware(), "| Time of | Ratio |\n| --- | --- |", sep="\n")
    study, hundred = problems.garnet(100, 10, regular(20)), problems.garnet(100, 8, regular(100))
    threaded = (running(study, V2, 50_000, 64, threads) for threads in (1, 2))
    ratio("One thread over two, on the study size", *threaded, clock=time.perf_counter)
    ratio(
        "`ConsensusLSTD` over version 2: 100 agents, 8 features",
        running(hundred, learners.ConsensusLSTD()),
        running(hundred),
    )
    ratio(
        "A star over a ring: 100 agents",
        *(running(hundred.replace(network=g)) for g in (nx.star_graph(99), nx.cycle_graph(100))),
    )
    taxi = Problem.from_gymnasium("Taxi", nx.cycle_graph(10), 0.9)
    for label, problem, steps in [("100 steps", study, 100), ("500 one-hot features", taxi, 5000)]:
        engines = (running(problem, V2, steps, 2, engine=engine) for engine in ("auto", "compiled", "numpy"))
        ratio(f"`auto` over the best engine, once compiled: {label}", *engines)
    for name, problem in [
        ("garnet", study.replace(network=regular(10))),
        ("server farm", problems.server_farm(regular(10))),
    ]:
        env = mamdp_env.parallel_env(problem, max_cycles=10**9)
        env.reset(seed=0)
        ratio(f"A step of a {name} over a step that does nothing: 10 agents", stepping(env), stepping(Idle()))
    starts = ([sys.executable, "-m", "cooplab", "--help"], [sys.executable, "-c", "import numpy"])
    ratio(
        "`cooplab --help` over importing NumPy", *(lambda line=line: subprocess.check_output(line) for line in starts)
    )

    print("\n| A garnet, built and run in a new process | Peak memory and time |\n| --- | --- |")
    in_a_new_process("20 agents, 10,000 steps, 2 seeds", "cycle_graph(20)", 10_000, 2)
    in_a_new_process("20 agents, 10,000,000 steps, 2 seeds", "cycle_graph(20)", 10_000_000, 2)
    in_a_new_process("20 agents, 100,000 steps, 100 seeds", "cycle_graph(20)", 100_000, 100)
    in_a_new_process("1,000 agents, 10,000 steps, 8 seeds", "random_regular_graph(4, 1000, seed=1)", 10_000, 8)
    in_a_new_process("100,000 agents, 1,000 steps, 2 seeds", "random_regular_graph(4, 100_000, seed=1)", 1000, 2)


if __name__ == "__main__":
    main()
