"""Problems, networks and learners from the tables of a study file, whose keys are the Python names."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import networkx as nx

import ilc_env
from cooplab.fleet.plant_file import plant_from_table
from cooplab.messages import raised_by_user, unknown
from cooplab.studies.datafiles import read_arrays
from cooplab.studies.edges import read_edges
from cooplab.studies.generators import generator_for
from cooplab.studies.plugins import Plugins
from mamdp_env import Network, Problem, problems
from mamdp_env.network import FAULTS

PROBLEMS: dict[str, Callable] = {
    **{name: getattr(problems, name) for name in ("garnet", "server_farm", "boyan_chain", "random_walk")},
    "gymnasium": Problem.from_gymnasium,
    "arrays": Problem.from_tables,
    "fleet": ilc_env.Fleet,
}


def call(where: str, function: Callable, table: Mapping[str, Any]) -> Any:
    """Call a function with a table's entries, after checking their names and, where a default tells it, their types."""
    parameters = inspect.signature(function).parameters
    named = {name: p.default for name, p in parameters.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    for key, value in table.items():
        if key not in named and (len(named) == len(parameters) or function.__module__.startswith("networkx")):
            raise unknown(f"{where}: the key", key, named)
        if isinstance(named.get(key), int | float) and isinstance(value, str):
            raise ValueError(f"{where}.{key}: got the text {value!r}; write numbers, true and false without quotes")
    for name in named:
        if named[name] is inspect.Parameter.empty and name not in table:
            raise ValueError(f"{where}: the key {name!r} is missing")
    try:
        return function(**table)
    except (ValueError, TypeError, nx.NetworkXException) as error:
        if raised_by_user(error):
            raise
        raise ValueError(f"{where}: {error}") from error


def problem_from(table: Any, folder: Path) -> Any:
    kind, settings = _kind_of("problem", table)
    if kind not in PROBLEMS:
        raise unknown("problem: the kind", kind, PROBLEMS)
    build = PROBLEMS[kind]
    if "network" in settings:
        settings["network"] = network_from(settings["network"], folder)
    if "plant" in settings:
        settings["plant"] = plant_from_table(settings["plant"], folder)
    if "real_plants" in settings:
        settings["real_plants"] = [plant_from_table(plant, folder) for plant in settings["real_plants"]]
    if "file" in settings and kind in ("arrays", "gymnasium"):
        path = folder / str(settings.pop("file"))
        wanted = {*inspect.signature(build).parameters} if kind == "arrays" else {"features", "policy"}
        if not (arrays := read_arrays(path, wanted - settings.keys())) and kind == "gymnasium":
            raise ValueError(f"{path} holds no array named 'features' or 'policy'")
        settings |= arrays
        for name in {"transitions", "rewards", "features"} - settings.keys() if kind == "arrays" else ():
            raise ValueError(f"{path} holds no array named {name!r}")
    if kind == "arrays" and "policies" not in settings:
        build = Problem.from_chain
    if kind == "gymnasium" and "options" in settings:
        try:
            settings["env"] = gymnasium.make(settings.get("env", ""), **settings.pop("options"))
        except (gymnasium.error.Error, TypeError, KeyError) as error:
            raise ValueError(f"problem: Gymnasium cannot make this env with these options: {error}") from error
    return call("problem", build, settings)


def network_from(given: Any, folder: Path) -> Network:
    """Take a NetworkX generator's table, an edge list's name or table, or an adjacency matrix."""
    where = "problem.network"
    if not isinstance(given, Mapping | str):
        return Network(given)
    table = {"file": given} if isinstance(given, str) else dict(given)
    faults = {name: table.pop(name) for name in FAULTS if name in table}

    def from_file(file: str, directed: bool = False) -> nx.Graph:
        return read_edges(folder / file, directed)

    generator: Callable = from_file
    if "file" not in table:
        kind, table = _kind_of(where, table)
        generator = generator_for(kind, table)
        if "seed" in inspect.signature(generator).parameters:
            table.setdefault("seed", 0)  # a study gives the same numbers every time
        if not isinstance(table.get("directed", False), bool):
            raise ValueError(f"{where}.directed: write true or false, without quotes")
        if "directed" not in inspect.signature(generator).parameters and table.pop("directed", False):
            table["create_using"] = nx.DiGraph
    for key in table.keys() - inspect.signature(generator).parameters.keys():
        raise unknown(f"{where}: the key", key, [*inspect.signature(generator).parameters, *FAULTS, "directed"])
    return call(where, Network, {"graph": call(where, generator, table), **faults})


def learner_from(where: str, table: Any, plugins: Plugins) -> Any:
    """Build a learner. A setting that is itself a table with a kind, such as a schedule, is built in the same way."""
    kind, settings = _kind_of(where, table)
    for key, value in settings.items():
        if isinstance(value, Mapping) and "kind" in value:
            settings[key] = learner_from(f"{where}.{key}", value, plugins)
        elif isinstance(value, str) and ".py:" in value:
            settings[key] = plugins.find(value)
    try:
        maker = plugins.find(kind)
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from error
    for key, parameter in inspect.signature(maker).parameters.items():
        if "Path" in str(parameter.annotation) and isinstance(settings.get(key), str):
            settings[key] = (plugins.folder / settings[key]).resolve()
    return call(where, maker, settings)


def _kind_of(where: str, table: Any) -> tuple[str, dict[str, Any]]:
    if not isinstance(table, Mapping):
        raise ValueError(f"{where}: expected a table with a kind, under a heading such as [{where}]")
    if not isinstance(table.get("kind"), str):
        raise ValueError(f"{where}: the key 'kind' is missing; this table has {', '.join(table) or 'no keys'}")
    return table["kind"], {key: value for key, value in table.items() if key != "kind"}
