import asyncio
import shutil
import signal
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from live.harness import stroll, until, write_site_file

from firstpath import FirstpathError, Fixes
from firstpath.live.history import queries
from firstpath.live.history.schema import open_to_write
from firstpath.live.history.store import History, Moment, parse_retention
from firstpath.live.ledger import Ledger
from firstpath.live.scene import Scene

SAMPLE = Path(__file__).with_name("history-1.db")  # `write` made it from `shift(START)`, at version 1
START = 1_750_000_000


def moment(second, places):
    x, codes = np.array(list(places.values()), float), np.arange(len(places), dtype=np.int32)
    position, covariance = np.column_stack([x, 0 * x - 2.2, 0 * x + 1]), np.tile([0.0009, 0, 0.0016, 0], (len(x), 1))
    rest = codes, x, np.zeros(len(x), np.uint8), tuple(places)
    return Moment(
        second, Fixes(x, codes, position, position, covariance, *rest, yaw=x / 100, floor=np.full(len(x), "up"))
    )


def shift(start):
    """A cart that drives at 0.1 m/s for 200 s, and a crate that is silent from 50 s to 150 s."""

    def event(second, tag, kind, zone=""):
        return {"at": start + second, "time": float(second), "tag": tag, "event": kind, "zone": zone}

    events = {
        0: [event(0, "cart", "found"), event(0, "crate'", "found"), event(0, "crate'", "enter", "dock")],
        20: [event(20, "cart", "enter", "dock")],
        65: [event(65, "crate'", "lost")],
        80: [event(80, "cart", "leave", "dock")],
        150: [event(150, "crate'", "found")],
        190: [event(190, "crate'", "leave", "dock")],
    }
    for second in range(200):
        yield from [events[second]] if second in events else []
        yield moment(start + second, {"cart": second / 10} | ({} if 50 < second < 150 else {"crate'": 3.3}))


def write(path, items, retention=1e10):
    async def run():
        history = History(path, retention, Scene(None), ledger := Ledger(print))
        for item in items:
            history.send(item)
        history.close()
        assert not ledger.error and not ledger.failure

    asyncio.run(run())
    return path


@pytest.mark.parametrize("stored", [False, True], ids=["new", "version 1"])
def test_what_a_history_answers(tmp_path, stored):
    path = tmp_path / "a history?.db"
    write(shutil.copy(SAMPLE, path) if stored else path, [] if stored else shift(START))
    assert queries.span(path) == {"from": START, "to": START + 199}
    (fix,) = queries.track(path, "cart", START + 70, START + 70, 10)
    assert list(fix.values()) == [START + 70, "cart", 7.0, -2.2, 1.0, 0.05, "ok", "up", 0.07]
    seconds = [fix["time"] - START for fix in queries.track(path, "crate'", START + 45, START + 152, 100)]
    assert seconds == [*range(45, 51), 150, 151, 152]
    assert [fix["x"] for fix in queries.track(path, "cart", 0, 2e9, 4)] == [0, 5, 10, 15]
    assert [(fix["tag"], fix["x"]) for fix in queries.moment(path, START + 55.5)] == [("cart", 5.5), ("crate'", 3.3)]
    assert len(queries.moment(path, START + 100)) == 1
    assert [event["event"] for event in queries.events(path, "crate'", None, START + 1, 2e9, 2)] == ["found", "leave"]
    assert queries.time_in_zones(path, None, START + 30, START + 170) == [
        {"zone": "dock", "tag": "cart", "seconds": 50, "visits": 1},
        {"zone": "dock", "tag": "crate'", "seconds": 40, "visits": 2},
    ]
    assert queries.heat(path, None, "up", 0, 2e9, 10) == [[5, -5, 201], [15, -5, 100]]
    assert queries.heat(path, "cart", "down", 0, 2e9, 10) == []


def test_what_is_older_than_the_retention_goes(tmp_path):
    start = int(time.time()) - 3700
    path = write(tmp_path / "h.db", shift(start))
    write(path, [moment(start + 3700, {"cart": 1})], parse_retention("1h"))
    assert 100 <= queries.span(path)["from"] - start < 150
    assert [event["event"] for event in queries.events(path, None, None, 0, 2e9, 10)] == ["found", "leave"]
    assert [row["tag"] for row in queries.time_in_zones(path, None, 0, 2e9)] == ["crate'"]


@pytest.mark.parametrize(("change", "cause"), [("user_version = 2", "version 2"), ("application_id = 7", "another")])
def test_a_newer_or_foreign_database_is_left_alone(tmp_path, change, cause):
    path = shutil.copy(SAMPLE, tmp_path / "h.db")
    with closing(sqlite3.connect(path)) as database:
        database.execute(f"PRAGMA {change}")
    before = path.read_bytes()
    with pytest.raises(FirstpathError, match=cause):
        open_to_write(path)
    assert path.read_bytes() == before


def test_the_history_survives_a_kill(serve, tmp_path):
    site = write_site_file(tmp_path, 'history = "history.db"')
    service = serve("--site", site)

    def track():
        return service.get("/api/history?tag=cart1&from=-600").json()

    until(lambda: service.send(*stroll(time.time(), [1], "cart1")) or len(track()) >= 3)
    before = track()
    service.stop(signal.SIGKILL, -signal.SIGKILL)
    service = serve("--site", site)
    assert track()[: len(before)] == before
    assert (before[-1]["name"], before[-1]["x"]) == ("Cart 1", pytest.approx(1, abs=0.1))
    assert [event["event"] for event in service.get("/api/events").json()] == ["found", "enter"]
    (visit,) = service.get("/api/history/zones?from=2025-01-01T00:00+02:00").json()
    assert 0 < visit["seconds"] <= track()[-1]["time"] - before[0]["time"] + 3
    time.sleep(0.2)
    assert service.get("/api/history/zones").json() == [visit]  # it ended with the service that saw it
    assert service.get("/api/history", params={"at": before[1]["time"]}).json() == [before[1]]
    for query in "", "?tag=a&from=soon", "?tag=a&limit=0", "?tag=a&from=9&to=1", "/heat?cell=nan", "?at=nan":
        assert service.get(f"/api/history{query}").status_code == 400
    service.stop()
