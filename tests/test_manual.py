"""The code in the README, the docs and the examples runs, and every link in them leads somewhere."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import xarray as xr

import cooplab

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]

pytestmark = pytest.mark.filterwarnings("ignore::learners.LearnerWarning")


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_a_pages_code_runs(page, command, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    names = {"__name__": "__main__"}
    for language, code in blocks(page):
        if file := re.match(r"# (\w+\.\w+)\n", code):
            Path(file[1]).write_text(code, "utf-8")
        elif language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "bash":
            assert all(command(*shlex.split(line)[1:]) for line in code.splitlines() if line.startswith("cooplab "))
    if Path("study.toml").exists():
        assert not cooplab.Study("study.toml").run()["diverged"].any()


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs(path, command, capsys):
    names = runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out or "MyTD" in names


@pytest.mark.parametrize("name", ["my_td", "fleet"])
def test_an_example_study_runs(name):
    error = cooplab.table(cooplab.Study(ROOT / "examples" / "studies" / f"{name}.toml").run()).filter(like="_error")
    assert (error.values < 0.1).all()


def test_the_demo(command):
    printed = command("demo", "--out", "demo")
    assert re.search(r"Learning the similarity ends within 0\.\d\d% of knowing it", printed)
    assert "note:" not in printed
    td, fleet = (xr.load_dataset(f"demo/{name}.nc") for name in ("results", "fleet"))
    assert td["predicted_error"].notnull().all()
    assert td["ode_error"].drop_sel(learner="independent").notnull().all()
    assert fleet["predicted_error"].drop_sel(learner="joint filter, similarity learned").notnull().all()
    page = Path("demo/report.html").read_text("utf-8")
    assert page.count('<img src="data:') == page.count("src=") == 5


def anchors(page):
    """The ids that GitHub and MyST give to a page's headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
