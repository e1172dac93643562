"""The real service as a process, and the real things that it talks to. Everything stays on loopback."""

import getpass
import json
import math
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import tty
from contextlib import suppress

import httpx
from devices.boards import CORNERS, HEX_IDS, distances

PATIENCE = 120  # s; a cold start compiles the tracker


def until(condition, seconds=30):
    """Wait for something true, and return it."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def json_round(step, tag="cart", ids=HEX_IDS):
    rows = [
        {"time": 50 + step / 10, "tag": tag, "anchor": anchor, "range": metres}
        for anchor, metres in zip(ids, distances(step), strict=True)
    ]
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def write_site(path, ids=HEX_IDS):
    path.write_text("anchor,x,y,z\n" + "".join(f"{a},{x},{y},{z}\n" for a, (x, y, z) in zip(ids, CORNERS, strict=True)))
    return path


def round_at(time, x, y, tag="cart", metres=None):
    """A whole round as one line, with exact ranges from a height of 1 m unless they are given."""
    metres = metres or [round(math.dist((x, y, 1), corner), 3) for corner in CORNERS]
    return json.dumps({"time": time, "tag": tag, "ranges": dict(zip(HEX_IDS, metres, strict=True))}).encode() + b"\n"


def stroll(start, xs, tag="cart"):
    """Rounds at 10 Hz along y = 2.5."""
    return [round_at(start + step / 10, x, 2.5, tag) for step, x in enumerate(xs)]


def json_rows(ranges):
    """Each range as a line."""
    columns = (column.tolist() for column in (ranges.time, ranges.tag, ranges.anchor, ranges.range))
    return [
        json.dumps({"time": time, "tag": ranges.tags[tag], "anchor": ranges.anchors[anchor], "range": metres}).encode()
        for time, tag, anchor, metres in zip(*columns, strict=True)
    ]


def zone(name, left, right):
    return f'{{ id = "{name}", points = [[{left}, 0], [{right}, 0], [{right}, 5], [{left}, 5]] }}'


ZONES = f"zones = [{zone('left', 0, 3)}, {zone('right', 4, 7)}]"


def write_site_file(folder, serve="", top=ZONES, name="Cart *"):
    write_site(folder / "anchors.csv")
    tags = f'[[tags]]\nid = "cart*"\nname = "{name}"\nheight = 1\n[[tags]]\nid = "*"\nheight = 1'
    text = f'anchors = "anchors.csv"\n{top}\n{tags}\n[serve]\nsources = ["udp://127.0.0.1:0"]\n{serve}\n'
    (folder / "site.toml").write_text(text)
    return folder / "site.toml"


class Service:
    def __init__(self, *arguments, token=None, env=None, port=0, prelude=None, **options):
        """`prelude` is Python that runs first in the service's process."""
        program = ["-c", f"{prelude}\nimport firstpath.__main__"] if prelude else ["-m", "firstpath"]
        command = [sys.executable, *program, "serve", *map(str, arguments), "--listen", f"127.0.0.1:{port}"]
        env = os.environ | (env or {}) | ({"FIRSTPATH_TOKEN": token} if token else {})
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, env=env, **options)
        self.lines = []
        self._reader = threading.Thread(target=lambda: self.lines.extend(map(bytes.decode, self.process.stderr)))
        self._reader.start()
        self._udp = socket.socket(type=socket.SOCK_DGRAM)
        self.http = httpx.Client(trust_env=False, headers={"Authorization": f"Bearer {token}"} if token else {})

    @property
    def log(self):
        return "".join(self.lines)

    @property
    def url(self):
        return self.said(r"Map: (http://[\d.:]+)")[1]

    def said(self, pattern):
        until(lambda: re.search(pattern, self.log) or not self._reader.is_alive(), PATIENCE)
        found = re.search(pattern, self.log)
        assert found, self.log
        return found

    def port(self, scheme):
        return int(self.said(rf"Listening on {scheme}://127.0.0.1:(\d+)")[1])

    def send(self, *datagrams):
        target = "127.0.0.1", self.port("udp")
        for datagram in datagrams:
            self._udp.sendto(datagram, target)

    def get(self, path, **options):
        return self.http.get(self.url + path, **options)

    def status(self):
        return self.get("/api/status").json()

    def problems(self):
        answer = self.get("/health")
        assert answer.status_code == (503 if answer.json()["problems"] else 200)
        return answer.json()["problems"]

    def unconnected(self):
        return [label for label, problem in self.status()["connections"].items() if problem]

    def await_fixes(self, count):
        until(lambda: self.status()["fixes"] >= count)

    def stop(self, number=signal.SIGTERM, code=0):
        if number:
            self.process.send_signal(number)
        self.process.wait(PATIENCE)
        self._reader.join()
        assert "Traceback" not in self.log, self.log
        assert self.process.returncode == code, self.log

    def close(self):
        self.process.kill()
        self._reader.join()
        self.process.__exit__(None, None, None)
        self._udp.close()
        self.http.close()


class Terminal:
    """A pseudo-terminal behind a fixed name, as udev gives a board. Closing it is like pulling the cable."""

    def __init__(self, link):
        self.link = link
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        link.symlink_to(os.ttyname(self._slave))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.link.unlink()
        os.close(self._master)
        os.close(self._slave)

    def write(self, data):
        os.write(self._master, data)

    def read(self, seconds=0.05):
        return os.read(self._master, 65_536) if select.select([self._master], [], [], seconds)[0] else b""

    def read_until(self, ending):
        heard = bytearray()
        until(lambda: heard.extend(self.read()) or ending in heard)
        return bytes(heard)


class Broker:
    """Mosquitto, on a port of its own."""

    def __init__(self, folder, settings="allow_anonymous true"):
        self.port, self._config = free_port(), folder / "mosquitto.conf"
        self._config.write_text(f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\n{settings}\n")

    def __enter__(self):
        program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "these tests need Mosquitto: apt install mosquitto"
        self._process = subprocess.Popen([program, "-c", self._config], stderr=subprocess.DEVNULL)
        until(self._answers)
        return self

    def _answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def __exit__(self, *error):
        self._process.terminate()
        self._process.wait()
