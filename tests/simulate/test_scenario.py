import re
from pathlib import Path

import pytest

from firstpath.core.errors import FirstpathError
from firstpath.simulate.run import simulate
from firstpath.simulate.scenario import load_scenario
from firstpath.site import schema

GOOD = """duration = 2
[[anchors]]
id = "0040"
position = [0, 0, 2]
[[anchors]]
id = 7
position = [5, 4, 2]
[[tags]]
id = "cart"
"""
DOCS = Path(__file__).parents[2] / "docs" / "simulation.md"


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "site.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_scenario(tmp_path / "site.toml")

    return load


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("duraton = 3\n" + GOOD, "duraton: unknown key; did you mean duration?"),
        (GOOD.replace("position = [5", "pos1tion = [5"), "anchors[2].pos1tion: unknown key; did you mean position?"),
        (GOOD + "people = 3", "tags[1].people: unknown key; it belongs at the top of the file"),
        (GOOD + "zzz = 3", "tags[1].zzz: unknown key; the keys here are id, name"),
        (GOOD + "speed = -1", "tags[1].speed: should be greater than"),
        (GOOD + "speed = true", "tags[1].speed: should be a number"),
        (GOOD + 'motion = "hover"', "tags[1].motion: should be 'still', 'walking'"),
        (GOOD + 'motion = "still"\npath = [[1, 1], [2, 2]]', "tags[1].path: a still tag takes one point"),
        (GOOD + "path = [1, 2]", "tags[1].path[1]: should be a list"),
        (GOOD + "path = [[1]]", "tags[1].path[1]: needs at least 2"),
        (GOOD + "[radio]\nrate = nan", "radio.rate: should be a finite number"),
        (GOOD + "[radio]\ndropouts = 5", "radio.dropouts: should be less than or equal to 1"),
        (GOOD + "[[walls]]\npoints = [[0, 0], [1, 1]]\nmaterial = 'cheese'", "walls[1].material: should be 'drywall'"),
        (GOOD + "[walls]\npoints = [[0, 0], [1, 1]]", "walls: should be a list"),
        (GOOD.replace("[5, 4, 2]", "[5, 4]"), "anchors[2].position: needs x, y and z"),
        (GOOD.replace("[5, 4, 2]", "[50000, 4, 2]"), "anchors: the site spans over 10,000 m"),
        (GOOD.replace("id = 7", 'id = "0040"'), "anchors: the id '0040' is used more than once"),
        (GOOD.replace("id = 7", "id = 12E4"), "anchors[2].id: should be in quotes"),
        (GOOD.replace('id = "cart"', ""), "tags[1].id: is missing"),
        ("ceiling = 1.5\n" + GOOD, "anchors[1].position: a height of 2 m is not between"),
        (GOOD.replace("duration = 2", "duration = 9e7"), "duration: 1,800,000,000 ranges are over the limit"),
        (GOOD + "count = 9000\n[[tags]]\nid = 'b'\ncount = 9000", "tags: 18,000 tags are over the limit of 10,000"),
        (GOOD + "[[walls]]\npoints = [" + "[0, 0]," * 5002 + "]", "walls: 5,001 straight pieces are over"),
        (GOOD + "speed = 1,5", "not valid TOML: Expected newline or end of document after a statement (at line 10"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("#" * 3_000_000, "at most 2 MB"),
        (GOOD.encode("utf-16"), "must be saved as UTF-8"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_scenario_names_its_key(load, text, message):
    with pytest.raises(FirstpathError, match=r"site\.toml: .*" + re.escape(message)) as failure:
        load(text)
    assert "\n" not in str(failure.value)


def test_files_as_windows_saves_and_people_type_them(load):
    clean = load(GOOD + 'motion = "drone"\nspeed = 2')
    assert [anchor.id for anchor in clean.anchors] == ["0040", "7"]
    assert load("\ufeff" + (GOOD + '\n\n  motion = "Drone " # flies\nspeed = "2"').replace("\n", "\r\n")) == clean


def test_missing_parts_are_named(load):
    with pytest.raises(FirstpathError, match="floors, hall, office"):
        load_scenario("ofice")
    with pytest.raises(FirstpathError, match=r"^tags: "):
        simulate(load(GOOD.partition("[[tags]]")[0]))


def test_the_manual_lists_every_key_and_its_example_runs(load):
    page = DOCS.read_text() + DOCS.with_name("site.md").read_text()
    sections = [section for section in vars(schema).values() if type(section) is type(schema.SiteKeys)]
    assert [
        key for section in sections for key in section.model_fields if not re.search(rf"[`\[]{key}[`\]]", page)
    ] == []
    assert len(simulate(load(re.findall(r"```toml\n(.*?)```", page, re.DOTALL)[0])).ranges) > 1000


def test_the_manuals_python_example_runs(capsys):
    exec(re.search(r"```python\n(.*?)```", DOCS.read_text(), re.DOTALL)[1], {})
    assert int(capsys.readouterr().out.split()[0]) > 0
