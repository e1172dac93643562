import socket

import pytest
from live.harness import Service, write_site


@pytest.fixture
def serve():
    """Start `firstpath serve`; whatever still runs when the test ends is killed."""
    started = []

    def start(*arguments, **options):
        started.append(Service(*arguments, **options))
        return started[-1]

    yield start
    for service in started:
        service.close()


@pytest.fixture
def anchors(tmp_path):
    return write_site(tmp_path / "anchors.csv")


@pytest.fixture
def serve_udp(serve, anchors):
    return lambda *more, **options: serve("udp://127.0.0.1:0", "--anchors", anchors, "--height", 1, *more, **options)


@pytest.fixture
def receiver():
    """A UDP socket for a sink to send to."""
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.settimeout(30)
        yield listener
