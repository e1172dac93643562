import json
import re
import signal
import ssl
import subprocess
import time
from contextlib import contextmanager

from live.harness import Broker, json_round, stroll, until, write_site_file
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

PASSWORD = "s3cret/p@ss"


def parse(payload):
    return json.loads(payload) if payload.startswith(b"{") else payload.decode()


@contextmanager
def user(broker, ca=None, topic="site/fixes/#"):
    """A client that publishes, and collects what is under a topic."""
    client, subscribed = Client(CallbackAPIVersion.VERSION2), []
    client.heard = []
    client.on_message = lambda client, data, message: client.heard.append((message.topic, parse(message.payload)))
    client.on_subscribe = lambda *arguments: subscribed.append(True)
    if ca:
        client.tls_set_context(ssl.create_default_context(cafile=ca))
        client.username_pw_set("ada", PASSWORD)
    client.connect("127.0.0.1", broker.port)
    client.subscribe(topic, qos=1)
    client.loop_start()
    until(lambda: subscribed)
    yield client
    client.disconnect()
    client.loop_stop()


def healthy(service):
    until(lambda: service.status()["connections"] and not service.unconnected())


def test_through_a_broker_that_restarts_and_ids_cannot_alter_the_topic(serve, anchors, tmp_path):
    broker = Broker(tmp_path)
    address = f"mqtt://127.0.0.1:{broker.port}/site"
    with broker, user(broker) as client:
        client.publish("site/ranges/old", json_round(0, "stale"), qos=1, retain=True).wait_for_publish()
        service = serve(f"{address}/ranges/#", "udp://127.0.0.1:0", "--anchors", anchors, "--to", f"{address}/fixes")
        healthy(service)
        client.publish("site/ranges/a", json_round(0, "../x/+/#"))
        ((topic, fix),) = until(lambda: client.heard)
        assert (topic, fix["tag"]) == ("site/fixes/..%2Fx%2F%2B%2F%23", "../x/+/#")
    until(lambda: len(service.unconnected()) == 2)
    service.send(json_round(1))
    until(lambda: service.status()["dropped"].get(f"rows for {address}/fixes") == 1)
    with broker, user(broker) as client:
        healthy(service)
        client.publish("site/ranges/a", json_round(2))
        assert until(lambda: client.heard)[0][0] == "site/fixes/cart"
        service.send(*map(json_round, range(3, 50)))
        service.stop()
        until(lambda: len(client.heard) == 48)


def test_tls_and_credentials_which_reach_no_log(serve, anchors, tmp_path):
    key, certificate, passwords = tmp_path / "key.pem", tmp_path / "ca.pem", tmp_path / "passwords"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=broker -addext"
    for command in (
        [*request.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate],
        ["mosquitto_passwd", "-c", "-b", passwords, "ada", PASSWORD],
    ):
        subprocess.run(command, check=True, capture_output=True)
    settings = f"certfile {certificate}\nkeyfile {key}\npassword_file {passwords}"
    with Broker(tmp_path, settings) as broker, user(broker, certificate) as client:
        place, trust = f"127.0.0.1:{broker.port}/site", f"?ca={certificate}"
        service = serve(
            f"mqtts://ada:s3cret%2Fp@ss@{place}/ranges{trust}",
            f"mqtts://ada:s3cret-wrong@{place}/wrong{trust}",
            f"mqtts://ada:s3cret-unsent@{place}/untrusted",
            *["--anchors", anchors, "--to", f"mqtts://{place}/fixes{trust}"],
            env={"FIRSTPATH_MQTT_USERNAME": "ada", "FIRSTPATH_MQTT_PASSWORD": PASSWORD},
        )
        for line in ("ranges: connected", "fixes: connected", "wrong: the broker refused", "untrusted: .*self.signed"):
            service.said(line)
        client.publish("site/ranges", json_round(0))
        assert until(lambda: client.heard)[0][1]["anchors"] == 4
        shown = "".join(service.get(path).text for path in ("/api/status", "/health", "/metrics"))
        service.stop()
    assert "s3cret" not in service.log + shown
    assert "ada" not in service.log + shown


def test_events_wait_for_a_broker_that_is_away(serve, tmp_path):
    broker = Broker(tmp_path)
    service = serve("--site", write_site_file(tmp_path, f'events = "mqtt://127.0.0.1:{broker.port}"'))
    service.send(*stroll(0, [1 + step / 10 for step in range(50)]))
    until(lambda: len(service.get("/api/events").json()) == 4)
    service.process.send_signal(signal.SIGSTOP)  # until someone listens
    with broker, user(broker, topic="firstpath/events/#") as client:
        service.process.send_signal(signal.SIGCONT)
        until(lambda: len(client.heard) >= 4)
        assert client.heard[:4] == [("firstpath/events/cart", event) for event in service.get("/api/events").json()[:4]]


def test_home_assistant_discovers_tags_and_knows_when_they_are_unavailable(serve, tmp_path):
    with Broker(tmp_path) as broker, user(broker, topic="#") as client:
        sink = f'to = "homeassistant+mqtt://127.0.0.1:{broker.port}?interval=3600"\nexpire = 3'
        service = serve("--site", write_site_file(tmp_path, sink))

        def under(pattern):
            return [(topic, payload) for topic, payload in list(client.heard) if re.fullmatch(pattern, topic)]

        def stay(x, condition):
            until(lambda: service.send(*stroll(time.time(), [x], "cart/é")) or condition())

        healthy(service)
        discovery, states = r"homeassistant/sensor/[a-zA-Z0-9_-]+/[a-zA-Z0-9_-]+/config", "firstpath/tags/.*"
        stay(1, lambda: under(states) and under(states)[-1][1]["zone"] == "left")
        configs, sent = [config for _, config in under(discovery)], len(under(states))
        assert [config["name"] for config in configs] == ["Zone", "X", "Y"]
        assert len({config["unique_id"] for config in configs}) == 3
        for config in configs:
            assert (config["device"]["name"], config["state_topic"]) == ("Cart /é", under(states)[0][0])
            assert [entry["topic"] for entry in config["availability"]] == ["firstpath/status", config["state_topic"]]
            assert re.fullmatch(r"{{ value_json\.(\w+) }}", config["value_template"])[1] in under(states)[0][1]
        later = time.monotonic() + 1.2
        stay(1.2, lambda: time.monotonic() > later)
        assert len(under(states)) == sent  # it moved, but the interval has not passed
        client.publish("homeassistant/status", "online")
        stay(1.2, lambda: len(under(discovery)) == 6 and len(under(states)) > sent)
        until(lambda: under(states)[-1][1]["availability"] == "offline")
        service.stop(signal.SIGKILL, -signal.SIGKILL)
        until(lambda: [state for _, state in under("firstpath/status")] == ["online", "offline"])
        with user(broker, topic="homeassistant/#") as newcomer:
            until(lambda: len(newcomer.heard) == 3)  # retained
