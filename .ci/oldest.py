"""Print pip constraints that hold every dependency at the oldest version that pyproject.toml allows."""

import tomllib
from itertools import chain
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in sorted({*chain(project["dependencies"], *project["optional-dependencies"].values())}):
    name, oldest = requirement.split(">=")
    print(f"{name.partition('[')[0]}=={oldest}")
