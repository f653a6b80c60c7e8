"""The files that a study may name: edge lists, and arrays from NumPy or MATLAB."""

import csv
import json
import re
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import scipy.io

from mamdp_env import inputs

HEADINGS = {"source", "target", "from", "to", "src", "dst", "sender", "receiver", "node1", "node2", "agent1", "agent2"}


def read_text(path: Path) -> str:
    raw = path.read_bytes()
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def read_edges(path: Path, directed: bool) -> nx.Graph:
    """Read a link a line: two nodes, apart by commas, semicolons, tabs or spaces. Further columns are ignored.

    Numbered nodes are put in their order, and named ones in the order in which they first appear.
    """
    lines = enumerate(map(_cells, read_text(path).splitlines()), start=1)
    rows = _below_headings([(number, cells) for number, cells in lines if cells])
    numbered, edges = any(_numbered(cells) for _, cells in rows), []
    for number, cells in rows:
        if len(cells) < 2 or not all(cells[:2]) or len(cells) != len(rows[0][1]):
            raise ValueError(f"{path}, line {number}: expected a link between two nodes like the others, got {cells}")
        if numbered and not _numbered(cells):
            raise ValueError(f"{path}, line {number}: got {cells[:2]}; give every node a number, or every node a name")
        edges.append([int(re.split("[.,]", cell)[0]) if numbered else cell for cell in cells[:2]])
    if not edges:
        raise ValueError(f"{path} lists no links")
    if len(rows) > 2 and all(len(cells) == len(rows) and set(cells) <= {"0", "1"} for _, cells in rows):
        raise ValueError(f"{path} looks like an adjacency matrix; list one link a line, or put the matrix in the study")
    graph = nx.DiGraph() if directed else nx.Graph()
    graph.add_nodes_from(sorted({node for edge in edges for node in edge}) if numbered else ())
    graph.add_edges_from(edges)
    return graph


def _numbered(cells: list[str]) -> bool:
    return len(cells) > 1 and all(re.fullmatch(r"\d+([.,]0*)?", cell) for cell in cells[:2])


def _below_headings(rows: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """Drop a title and a heading. Above numbered links any words will do; above named ones, only the usual headings."""
    for place, (_, cells) in enumerate(rows):
        if len(cells) > 1 and {re.sub("[ _]", "", cell.lower()) for cell in cells[:2]} <= HEADINGS:
            return rows[place + 1 :]
        if _numbered(cells):
            nodes = {node for _, link in rows[place:] for node in link[:2]}
            return rows if any(nodes.intersection(above[:2]) for _, above in rows[:place]) else rows[place:]
    return rows


def _cells(line: str) -> list[str]:
    line = re.sub(r"(^|\s)[#%].*", "", line).removesuffix(" {}").strip(" ")
    delimiter = next((mark for mark in "\t;," if mark in line), " ")
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def read_arrays(path: Path, wanted: Collection[str]) -> dict[str, Any]:
    """Return those of the wanted arrays that an `.npz` or `.mat` file holds. Nothing is ever unpickled."""
    if path.suffix.lower() not in (".npz", ".mat"):
        raise ValueError(f"{path}: expected an .npz or a .mat file")
    with path.open("rb") as file:
        try:
            arrays = (_read_numpy if path.suffix.lower() == ".npz" else _read_matlab)(file, wanted)
        except NotImplementedError:
            raise ValueError(f"{path} is in MATLAB's format 7.3; save it with save(..., '-v7')") from None
        except (ValueError, OSError, EOFError, zipfile.BadZipFile, scipy.io.matlab.MatReadError) as error:
            raise ValueError(f"{path}: {error}") from error
    return {name: x.item() if name == "discount" and x.size == 1 else x for name, x in arrays.items()}


def _read_numpy(file: Any, wanted: Collection[str]) -> dict[str, Any]:
    archive: Any = np.lib.npyio.NpzFile(file, allow_pickle=False)
    names = [name for name in archive.files if name in wanted]
    for name in names:
        inputs.refuse_huge(name, (archive.zip.getinfo(f"{name}.npy").file_size // 8,))
    return {name: archive[name] for name in names}


def _read_matlab(file: Any, wanted: Collection[str]) -> dict[str, Any]:
    for name, shape, kind in scipy.io.whosmat(file):
        if name in wanted and kind != "sparse":
            inputs.refuse_huge(name, shape)
    arrays = {name: x for name, x in scipy.io.loadmat(file, variable_names=list(wanted)).items() if name in wanted}
    if "policies" in arrays and arrays["policies"].dtype == object:  # a cell array
        arrays["policies"] = list(arrays["policies"].ravel())
    for name in {"start", "terminal"} & arrays.keys():
        arrays[name] = x = arrays[name].ravel()
        if x.size and (x.size == 1 or x.max() > 1):
            raise ValueError(
                f"{name}: MATLAB counts from 1 and cooplab from 0, so give an entry for each state instead"
            )
    if "terminal" in arrays and arrays["terminal"].size:
        arrays["terminal"] = arrays["terminal"].astype(bool)
    return arrays
