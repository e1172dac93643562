import pickle
import re
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Mount
from firstpath.simulate.scenario import SHIPPED, load_scenario
from firstpath.site.file import load_site_file
from firstpath.site.tags import ByTag

SITE = """anchors = "anchors.csv"
model = "models/site.model"
inside = [4, 3]
floors = [{ id = "upper", level = 4, plan = "upper.png", extent = [0, 0, 12, 9] }, { id = "ground", level = 0 }]
zones = [{ id = "dock", floor = "ground", points = [[8, 0], [12, 0], [12, 9], [8, 9]] }]

[[tags]]
id = "cart-*-left"
body = "cart-*"
mount = [0, 0.3, 1]
height = 0.2

[[tags]]
id = "cart-*-right"
body = "cart-*"
mount = [0, -0.3, 1]

[[tags]]
id = "badge-*"
name = "Visitor *"
height = 1.2

[[tags]]
id = "badge-7"
name = "Ada"

[serve]
sources = ["udp://127.0.0.1:5005", "walk.csv", "-", "COM3", "/dev/ttyACM0", "scenario:twin.toml?seed=2"]
to = "out/fixes.csv"
history = "history.db"
origin = "52.1,4.3"
loop = true
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "anchors.csv").write_text("anchor,x,y,z\nA,0,0,2\nB,9,0,6\n")
    (tmp_path / "flat.csv").write_text("anchor,x,y\nA,0,0\nB,9,0\n")

    def load(text=SITE):
        (tmp_path / "site.toml").write_text(text)
        return load_site_file(tmp_path / "site.toml")

    return load


def test_paths_are_relative_to_the_file_and_addresses_stay(load, tmp_path):
    file = load()
    assert file.site.anchors == ("A", "B")
    assert list(file.site.floors.items()) == [("ground", 0), ("upper", 4)]
    assert [floor.plan for floor in file.floors] == [None, str(tmp_path / "upper.png")]
    assert file.model == str(tmp_path / "models" / "site.model")
    twin = f"scenario:{tmp_path}/twin.toml?seed=2"
    assert file.serve.sources == ("udp://127.0.0.1:5005", f"{tmp_path}/walk.csv", "-", "COM3", "/dev/ttyACM0", twin)
    assert (file.serve.to, file.serve.history) == ((f"{tmp_path}/out/fixes.csv",), f"{tmp_path}/history.db")
    assert (file.serve.origin, file.serve.inside, file.serve.loop, file.serve.speed) == (
        (52.1, 4.3),
        (4, 3),
        True,
        None,
    )
    assert {path.name for path in file.inputs} == {"site.toml", "anchors.csv", "site.model", "upper.png"}
    assert load('model = "prior"').model == "prior"


def test_tags_are_found_by_id_and_by_glob(load):
    file = pickle.loads(pickle.dumps(load()))
    assert [file.names.get(tag) for tag in ("badge-7", "badge-12", "cart-1-left")] == ["Ada", "Visitor 12", None]
    tags = ("badge-7", "cart-3-left", "cart-3-right", "cart-3", "drone")
    assert [file.heights.get(tag) for tag in tags] == [1.2, 0.2, 0.2, 0.2, None]
    assert file.bodies["cart-3-right"] == Mount("cart-3", (0, -0.3, 1))
    assert "badge-7" not in file.bodies


@given(st.text("ab*?.", min_size=1, max_size=6), st.text("ab.", max_size=6))
def test_globs_match_as_the_shells_do(glob, tag):
    assert (tag in ByTag({glob: 1})) == fnmatchcase(tag, glob)


def test_a_scenario_is_a_site_file_and_a_site_file_can_be_simulated(load):
    warehouse = load_site_file(SHIPPED["warehouse"])
    assert len(warehouse.site.anchors) == 12
    assert [warehouse.heights.get(tag) for tag in ("forklift2", "picker1", "drone", "pallet")] == [2.2, 1.3, None, None]
    assert [anchor.position for anchor in load_scenario(load().path).anchors] == [(0, 0, 2), (9, 0, 6)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("anchors.csv", "ankers.csv", "anchors: there is no file"),
        ("anchors.csv", "flat.csv", "floors: to tell them apart, the anchors need a z"),
        ('floor = "ground"', 'floor = "grund"', "zones[1].floor: there is no floor 'grund'; the floors are ground"),
        ("[12, 0], [12, 9]", "[12, 9], [12, 0]", "zones[1].points: should go once around the zone"),
        ("level = 4", "level = 0", "floors: 'upper' and 'ground' need levels at least 1 m apart"),
        (", extent = [0, 0, 12, 9]", "", "floors[1]: a plan needs extent"),
        ("[0, 0, 12, 9]", "[0, 0, 12, 0]", "floors[1].extent: should be the picture's left"),
        ("[0, 0.3, 1]", "[0, 0.3]", "tags[1].mount: needs x, y and z"),
        ("badge-7", "badge-*", "tags: the id 'badge-*' is used more than once"),
        ("history =", "histroy =", "serve.histroy: unknown key; did you mean history?"),
        ("loop = true", "height = 1", 'serve.height: unknown key; it belongs under [[tags]], where id = "*"'),
        ("loop = true", "retention = -1", "serve.retention: should be greater than 0"),
        ("height = 1.2", "imu = { lagg = 1 }", "tags[3].imu.lagg: unknown key; did you mean lag?"),
    ],
)
def test_a_mistake_gets_one_line_with_its_key(load, old, new, message):
    with pytest.raises(FirstpathError, match=r"^\S*site\.toml: " + re.escape(message) + r"[^\n]*$"):
        load(SITE.replace(old, new))


def test_a_missing_file_is_named():
    with pytest.raises(FirstpathError, match=r"cannot read nowhere\.toml"):
        load_site_file(Path("nowhere.toml"))
