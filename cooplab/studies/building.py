"""Problems and learners from the tables of a study file."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium

from cooplab.arguments import require_learner
from cooplab.messages import unknown
from cooplab.studies.datafiles import read_arrays
from cooplab.studies.networks import NETWORK_KEYS, as_table, network_from
from cooplab.studies.plugins import Plugins
from cooplab.studies.toml_tables import TomlTable, call, split_kind
from ilc_env import Fleet
from learners import Learner
from mamdp_env import LocalProblem, Problem, problems
from mamdp_env.problems.specification import Specification

PROBLEM_KINDS = (*problems.__all__, "gymnasium", "arrays", "fleet")
GYMNASIUM_ARRAYS = ("features", "policy", "behavior")
# By the array that only each one takes. With neither, the arrays are a chain.
ARRAY_BUILDERS: dict[str, Callable[..., Problem]] = {"policies": Problem.from_tables, "policy": Problem.from_mdp}


def problem_from(table: object, plugins: Plugins) -> Problem | LocalProblem | Fleet:
    """Return the problem or the fleet that the table `[problem]` describes."""
    kind, arguments = split_kind("problem", table)
    problem = _problem(kind, arguments, plugins)
    if not isinstance(problem, Problem | LocalProblem | Fleet):
        raise ValueError(f"problem: {kind} must return a problem or a fleet, but returned {type(problem).__name__}")
    return problem


def _problem(kind: str, arguments: TomlTable, plugins: Plugins) -> object:
    if kind not in PROBLEM_KINDS and ".py:" not in kind:
        raise unknown("problem: the kind", kind, PROBLEM_KINDS)
    if kind == "fleet":
        return _fleet(arguments, plugins.folder)
    builder: Any = plugins.find(kind) if ".py:" in kind else getattr(problems, kind, None)
    if builder and "graph" in inspect.signature(builder).parameters:
        return _local(builder, arguments, plugins)
    if "network" in arguments:
        arguments["network"] = network_from(arguments["network"], plugins)
    if kind == "arrays":
        builder, arguments = _from_arrays(arguments, plugins.folder)
    elif kind == "gymnasium":
        builder = Problem.from_gymnasium
        arguments = _for_gymnasium(arguments, plugins.folder)
    elif kind not in PROBLEM_KINDS:
        return call("problem", builder, arguments)
    return call("problem", builder, arguments, Specification.keys_of(builder))


def learner_from(where: str, table: object, plugins: Plugins) -> Learner:
    """Return the learner that a table such as `[learners.mine]` describes."""
    return call(where, require_learner, {"name": "kind", "learner": _instance(where, table, plugins)})


def _instance(where: str, table: object, plugins: Plugins) -> object:
    """Call a table's `kind`. A setting that is itself a table with a kind, such as a schedule, is built likewise."""
    kind, settings = split_kind(where, table)
    make = call(where, plugins.find, {"kind": kind})
    annotations = {name: str(parameter.annotation) for name, parameter in inspect.signature(make).parameters.items()}
    for key, value in settings.items():
        if isinstance(value, dict) and "kind" in value:
            settings[key] = _instance(f"{where}.{key}", value, plugins)
        elif isinstance(value, str) and ".py:" in value:
            settings[key] = plugins.find(value)
        elif isinstance(value, str) and "Path" in annotations.get(key, ""):
            settings[key] = (plugins.folder / value).resolve()
    return call(where, make, settings)


def _local(builder: Callable[..., LocalProblem], arguments: TomlTable, plugins: Plugins) -> LocalProblem:
    """Each of `graph` and `network` stands in for the other. A network with faults alone has the graph's links."""
    network = arguments.pop("network", {})
    if "graph" not in arguments and network:
        arguments["graph"] = network
    elif network:
        only_faults = as_table(network).keys() <= set(NETWORK_KEYS)
        arguments["network"] = as_table(arguments["graph"]) | network if only_faults else network
    networks = {key: network_from(arguments[key], plugins) for key in arguments.keys() & {"graph", "network"}}
    return call("problem", builder, arguments | networks)


def _fleet(arguments: TomlTable, folder: Path) -> Fleet:
    from cooplab.fleet.plant_file import plant_from_table  # scipy.signal takes half a second to import

    if "plant" in arguments:
        arguments["plant"] = plant_from_table(arguments["plant"], folder)
    if "real_plants" in arguments:
        arguments["real_plants"] = [plant_from_table(plant, folder) for plant in arguments["real_plants"]]
    return call("problem", Fleet, arguments)


def _from_arrays(arguments: TomlTable, folder: Path) -> tuple[Callable[..., Problem], TomlTable]:
    """Return the builder that takes these tables, and its arguments with those that the file holds."""
    if "file" in arguments:
        path = folder / str(arguments.pop("file"))
        wanted = {key for builder in ARRAY_BUILDERS.values() for key in Specification.keys_of(builder)}
        arguments |= read_arrays(path, wanted - arguments.keys())
        for name in ("transitions", "rewards", "features"):
            if name not in arguments:
                raise ValueError(f"{path} holds no array named {name!r}")
    builder = next((builder for name, builder in ARRAY_BUILDERS.items() if name in arguments), Problem.from_chain)
    return builder, arguments


def _for_gymnasium(arguments: TomlTable, folder: Path) -> TomlTable:
    if "file" in arguments:
        path = folder / str(arguments.pop("file"))
        arrays = read_arrays(path, GYMNASIUM_ARRAYS - arguments.keys())
        if not arrays:
            raise ValueError(f"{path} holds no array named {' or '.join(map(repr, GYMNASIUM_ARRAYS))}")
        arguments |= arrays
    if "options" in arguments:
        try:
            arguments["env"] = gymnasium.make(arguments.get("env", ""), **arguments.pop("options"))
        except (gymnasium.error.Error, TypeError, KeyError) as error:
            raise ValueError(f"problem: Gymnasium cannot make this env with these options: {error}") from error
    return arguments
