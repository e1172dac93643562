"""The real service as a process, and the real things that it talks to. Everything stays on loopback."""

import getpass
import json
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


class Service:
    def __init__(self, *arguments, token=None, env=None, **options):
        command = [sys.executable, "-m", "firstpath", "serve", *map(str, arguments), "--listen", "127.0.0.1:0"]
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
