import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_oldest_run_holds_every_dependency_at_its_lower_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = project["dependencies"], *project["optional-dependencies"].values()
    required = [line for group in groups for line in group if not line.startswith("shortlist[")]
    assert [line for line in required if ">=" not in line] == []
    expected = [re.sub(r"\[.*\]|,<.*|;.*", "", line).replace(">=", "==") for line in required]
    assert subprocess.check_output([sys.executable, ROOT / ".ci/oldest.py"], text=True).split() == expected


def test_the_oldest_run_names_tests_that_exist():
    paths = re.findall(r"\btests/\S+", (ROOT / "Makefile").read_text())
    assert paths and all((ROOT / path).exists() for path in paths)
