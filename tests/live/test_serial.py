import re
import time

import numpy as np
from devices.boards import BOARDS, HEX_IDS, SLOTS, distances, place
from live.harness import Terminal, until, write_site

from firstpath.live.sources.shell import ShellWaker

BANNER = b"\r\n DWM1001 TWR Real Time Location System\r\n\r\n Help      :  ? or help\r\n\r\ndwm> "


def stream(terminal, board, steps, pause=0.02):
    for step in steps:
        terminal.write(BOARDS[board].record(step))
        time.sleep(pause)


def test_a_dwm1001_is_woken_unplugged_and_found_streaming(serve, tmp_path):
    link = tmp_path / "board"
    service = serve(f"serial:{link}?rate=10", "--height", 1)
    service.said("No such file")
    with Terminal(link) as board:
        board.read_until(b"\r\r")
        board.write(BANNER)
        assert board.read_until(b"lec\r").strip() == b"lec"
        board.write(b"lec\r\ndwm> ")
        stream(board, "lec", range(10))
        service.await_fixes(10)
    until(lambda: f"serial:{link}" in service.problems())
    with Terminal(link) as board:
        until(lambda: not service.unconnected())
        stream(board, "les", range(10, 35), pause=0.1)
        service.await_fixes(35)
        assert board.read() == b""  # a `lec` would have stopped it
    (fix,) = service.get("/api/tags").json()
    np.testing.assert_allclose([fix["time"], fix["x"], fix["y"]], [3.4, *place(34)[:2]], atol=0.15)
    assert len(service.get("/api/site").json()["anchors"]) == 4
    service.stop()


def test_a_reyax_module_is_polled_for_each_anchor_in_turn(serve, refused, anchors, tmp_path):
    source = f"serial:{tmp_path / 'board'}?format=reyax"
    assert "needs --anchors" in refused("serve", source, "--no-web")
    metres, asked = dict(zip(HEX_IDS, distances(0), strict=True)), []
    with Terminal(tmp_path / "board") as board:
        service = serve(source, "--anchors", anchors, "--height", 1)
        service.said("connected")
        while len(asked) < 24:
            for address in re.findall(r"AT\+ANCHOR_SEND=(\w+),", board.read_until(b"\r\n").decode()):
                asked.append(address)
                time.sleep(0.04)
                if len(asked) != 6:  # once, a peer is out of reach
                    board.write(f"+OK\r\n+ANCHOR_RCV={address},4,PONG,{metres[address] * 100:.0f} cm\r\n".encode())
        assert asked[:24] == list(HEX_IDS) * 6
        fix = until(lambda: service.get("/api/tags").json())[0]
        np.testing.assert_allclose([fix["x"], fix["y"]], place(0)[:2], atol=0.1)
        service.stop()


def test_two_ports_with_a_binary_and_an_unnamed_board(serve, tmp_path):
    anchors = write_site(tmp_path / "anchors.csv", SLOTS)
    with Terminal(tmp_path / "a") as first, Terminal(tmp_path / "b") as second:
        service = serve(f"serial:{first.link}?baud=921600", f"serial:{second.link}", "--anchors", anchors)
        service.said("(?s)connected.*connected")
        stream(first, "linktrack_node2", range(5))
        second.write(b"".join(b"from: %d Range: 4.50 m\n" % slot for slot in range(4)))
        service.await_fixes(6)
        fixes = {fix["tag"]: fix for fix in service.get("/api/tags").json()}
        assert {tag: fix["anchors"] for tag, fix in fixes.items()} == {"6": 4, "b": 4}
        assert all(abs(fix["time"] - time.time()) < 60 for fix in fixes.values())
        service.stop()


class Board:
    """A DWM1001 as its API guide describes it, in which a bare Enter repeats the last command."""

    def __init__(self, shell=False, streaming=False, period=0.1):
        self.shell, self.streaming, self.period = shell, streaming, period
        self.stopped = 0
        self._last_command = b"lec" if streaming else b""

    def answer(self, sent):
        if not self.shell:
            self.shell = b"\r\r" in sent
            return BANNER if self.shell else b"@\x01\x01" * bool(sent)
        for typed in sent.split(b"\r")[:-1]:
            self._last_command = typed or self._last_command
            if self._last_command == b"lec":
                self.stopped += self.streaming
                self.streaming = not self.streaming
        return sent + b"\ndwm> " if sent else b""

    def run(self, waker, start, seconds, in_range=True):
        for tick in range(start * 10 + 1, (start + seconds) * 10):
            heard = self.answer(waker.to_send(tick / 10))
            heard += BOARDS["lec"].record(0) * (self.streaming and in_range and tick % round(self.period * 10) == 0)
            if heard:
                waker.hear(heard, tick / 10)
        return self


def test_waking_from_every_state():
    assert Board().run(ShellWaker(0), 0, 3).streaming
    assert Board(shell=True).run(ShellWaker(0), 0, 14).streaming
    for board in (Board(), Board(shell=True), Board(True, True), Board(True, True, period=10)):
        assert board.run(ShellWaker(0), 0, 100).streaming
        assert not board.stopped


def test_a_tag_out_of_range_is_left_alone_and_a_reset_one_is_woken():
    waker, board = ShellWaker(0), Board()
    board.run(waker, 0, 10).run(waker, 10, 100, in_range=False)
    assert (board.streaming, board.stopped) == (True, 0)
    assert Board().run(waker, 110, 15).streaming
