import json
import ssl
import subprocess
from contextlib import contextmanager

from live.harness import Broker, json_round, until
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

PASSWORD = "s3cret/p@ss"


@contextmanager
def user(broker, ca=None):
    """A client that publishes, and collects what is under site/fixes."""
    client, subscribed = Client(CallbackAPIVersion.VERSION2), []
    client.heard = []
    client.on_message = lambda client, data, message: client.heard.append((message.topic, json.loads(message.payload)))
    client.on_subscribe = lambda *arguments: subscribed.append(True)
    if ca:
        client.tls_set_context(ssl.create_default_context(cafile=ca))
        client.username_pw_set("ada", PASSWORD)
    client.connect("127.0.0.1", broker.port)
    client.subscribe("site/fixes/#")
    client.loop_start()
    until(lambda: subscribed)
    yield client
    client.disconnect()
    client.loop_stop()


def healthy(service):
    until(lambda: service.get("/health").status_code == 200)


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
    until(lambda: len(service.get("/health").json()["problems"]) == 2)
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
