import json
import socket

import httpx
import pytest
from live.harness import json_round, until
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from firstpath.formats.write import write_anchors
from firstpath.simulate.run import simulate

TOKEN = "a long+enough secret;"
PATHS = ("/", "/static/main.js", "/api/site", "/api/tags", "/api/status", "/api/events", "/metrics")


def stream(service, query="", **options):
    return connect(f"{service.url.replace('http', 'ws')}/api/stream{query}", proxy=None, **options)


def test_json_websocket_and_metrics(serve_udp):
    service = serve_udp()
    with stream(service, "?tag=a/b") as client:
        service.send(*[json_round(step, tag) for step in range(20) for tag in ("a/b", "other")])
        service.send(json_round(0, "stray", ids=["0040", "12E4", "C1A7", 'x"}']))
        fixes = []
        while len(fixes) < 20:
            fixes += json.loads(client.recv(30))
    assert [(fix["tag"], fix["time"]) for fix in fixes] == [("a/b", 50 + step / 10) for step in range(20)]
    tag = service.get("/api/tags/a%2Fb").json()
    assert tag["x"] == fixes[-1]["x"]
    assert [abs(link["misfit"]) < 0.15 for link in tag["links"]] == [True] * 4
    assert service.get("/api/tags/nobody").status_code == 404
    status = until(lambda: (now := service.status())["skipped"] and now)
    assert [anchor["health"] for anchor in status["anchors"]] == ["ok"] * 4
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(service.get("/metrics").text)
        for sample in family.samples
    }
    assert samples["firstpath_fixes_total",] == 41
    assert samples["firstpath_skipped_total", 'not in the anchors file (anchor x"})'] == 1
    service.stop()


def test_a_misplaced_anchor_shows_in_the_anchors_health(serve, tmp_path):
    site = simulate("office").site
    site.positions[2, 1] += 3
    write_anchors(tmp_path / "anchors.csv", site)
    service = serve("scenario:office", "--anchors", tmp_path / "anchors.csv", "--height", 1.2, "--speed", 80, "--loop")
    status = until(lambda: (now := service.status())["anchors"][2]["health"] == "misplaced" and now, 90)
    assert any("A3" in finding for finding in status["findings"])
    service.said("note: .*A3")


def test_host_and_origin_are_checked(serve_udp):
    service = serve_udp()
    for path in PATHS:
        assert service.get(path, headers={"Host": "localhost:9", "Origin": "http://localhost:9"}).status_code == 200
        for headers in (
            {"Host": "rebound.example"},
            {"Host": "127.0.0.1.rebound.example"},
            {"Origin": "http://other.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
        ):
            assert service.get(path, headers=headers).status_code == 403
    with pytest.raises(InvalidStatus, match="403"), stream(service, origin="http://other.example"):
        pass
    assert service.get("/static/%2E%2E").status_code == 404


def test_with_a_token_nothing_is_served_without_it(serve_udp):
    service = serve_udp(token=TOKEN)
    with httpx.Client(base_url=service.url, trust_env=False, headers={"Host": "pi.example"}) as stranger:
        for path in PATHS:
            assert service.get(path).status_code == 200
            assert stranger.get(path).status_code == 401
            assert stranger.get(path, params={"token": "é" + TOKEN}).status_code == 401
        assert "wrong" in stranger.get("/?token=guess").text
        assert "wrong" not in stranger.get("/").text
        assert stranger.get("/", params={"token": TOKEN}).status_code == 303
        assert stranger.get("/api/tags").status_code == 200  # by the cookie
    with pytest.raises(InvalidStatus, match="403"), stream(service):
        pass
    with stream(service, additional_headers={"Authorization": f"Bearer {TOKEN}"}) as client:
        service.send(json_round(0))
        assert json.loads(client.recv(30))[0]["tag"] == "cart"
        service.stop()
    assert "secret" not in service.log


def test_a_client_that_stops_reading_delays_no_one(serve_udp):
    service = serve_udp()
    stuck = socket.socket()
    stuck.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
    stuck.connect(("127.0.0.1", int(service.url.rpartition(":")[2])))
    with stream(service, sock=stuck, max_queue=1, close_timeout=0), stream(service) as quick:
        for step in range(600):
            service.send(b"".join(json_round(step, f"{number:0200}") for number in range(50)))
            heard = 0
            while heard < 50:
                heard += len(json.loads(quick.recv(30)))
            if step % 20 == 0 and service.status()["dropped"]:
                break
        assert list(service.status()["dropped"]) == ["rows for WebSocket clients"]
        service.stop()
