"""A site file, its reloading, and where its events go."""

import csv
import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from live.harness import stroll, until, write_site_file, zone

ACROSS = np.linspace(1, 6, 50).tolist()
TOLD = [("found", ""), ("enter", "left"), ("leave", "left"), ("enter", "right")]


def told(events):
    return [(event["event"], event["zone"]) for event in events]


@pytest.fixture
def webhook():
    """A server that fails in several ways before it takes anything, and then once more."""
    answers, taken = [None, 503, 302, 204, 500], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if status := answers.pop(0) if answers else 200:
                taken.extend([(self.path, self.headers["Authorization"], event)] * (status < 300))
                self.send_response(status)
                self.end_headers()

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server.server_port, taken
        server.shutdown()


def test_a_site_file_is_all_that_serve_needs_and_events_reach_every_sink_in_order(serve, tmp_path, webhook):
    port, taken = webhook
    sinks = f'events = ["events.csv", "http://ada:s3cret@127.0.0.1:{port}/hook/s3cret?k=s3cret"]\nexpire = 2'
    service = serve("--site", write_site_file(tmp_path, sinks))
    service.send(*stroll(0, ACROSS, "cart7"))
    until(lambda: len(taken) == 5)
    events = service.get("/api/events").json()
    assert told(events) == [*TOLD, ("lost", "")]
    assert {(event["tag"], event["name"]) for event in events} == {("cart7", "Cart 7")}
    assert [event["time"] for event in events[2:4]] == pytest.approx([2.2, 3.2], abs=0.25)
    assert taken == [("/hook/s3cret?k=s3cret", "Basic YWRhOnMzY3JldA==", event) for event in events]
    assert told(service.get("/api/events?zone=left&limit=1").json()) == [("leave", "left")]
    assert "--history" in service.get("/api/history?tag=cart7").json()["error"]
    shown = service.get("/api/status").text
    service.stop()
    with (tmp_path / "events.csv").open() as file:
        assert told(csv.DictReader(file)) == told(events)
    assert "answers 503" in service.log
    assert "s3cret" not in service.log + shown


def test_an_edit_or_a_hangup_reloads_the_site_without_losing_tracks(serve, tmp_path):
    site = write_site_file(tmp_path)
    service = serve("--site", site)
    service.send(*stroll(0, ACROSS[:45]))
    service.await_fixes(45)

    site.write_text(site.read_text().replace("points", "pionts", 1))
    assert "zones[1].pionts" in until(lambda: service.problems().get("the site"))
    assert len(service.get("/api/site").json()["zones"]) == 2
    write_site_file(tmp_path, top=f"zones = [{zone('far', 5, 7)}]", name="Trolley")
    anchors = (tmp_path / "anchors.csv").read_text().splitlines()
    (tmp_path / "anchors.csv").write_text("\n".join([anchors[0], "new,3,3,0", *anchors[:1:-1]]))
    until(lambda: [anchor["anchor"] for anchor in service.status()["anchors"]] == ["12E4", "C1A7", "5B09", "new"])
    assert "the site" not in service.problems()

    service.send(*stroll(4.5, ACROSS[45:46]))
    service.await_fixes(46)
    fix = service.get("/api/tags/cart").json()
    assert (fix["name"], fix["status"]) == ("Trolley", "ok")
    assert fix["vx"] == pytest.approx(1, abs=0.2)  # which a track that began afresh could not know
    service.send(*stroll(4.6, ACROSS[46:]))
    until(lambda: told(service.get("/api/events").json()) == [*TOLD, ("leave", "right"), ("enter", "far")])

    reloads = service.log.count("read again")
    service.process.send_signal(signal.SIGHUP)
    until(lambda: service.log.count("read again") > reloads)
    service.stop()


@pytest.mark.parametrize(("name", "content"), [("plan.png", b"\x89PNG\r\n\x1a\n\0\0"), ("plan.svg", b"<svg><g></svg>")])
def test_a_broken_floor_plan_is_refused(refused, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    site = write_site_file(tmp_path, top=f'floors = [{{ id = "g", plan = "{name}", extent = [0, 0, 7, 5] }}]')
    assert f"{name}: a floor plan is a whole" in refused("serve", "--site", site)
