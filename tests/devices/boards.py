"""Invented output of every board, written from the vendors' layouts and not from the parsers."""

import json
import math
import struct
from dataclasses import dataclass
from functools import reduce
from operator import xor

CORNERS = [(0.0, 0.0, 2.4), (7.0, 0.0, 2.4), (7.0, 5.0, 2.4), (0.0, 5.0, 2.4)]
HEX_IDS = ["0040", "12E4", "C1A7", "5B09"]
SLOTS = ["0", "1", "2", "3"]


def place(step):
    return 3.5 + 1.5 * math.cos(step / 25), 2.5 + 1.2 * math.sin(step / 25), 1.0


def distances(step):
    """Metres, to the centimetre."""
    return [round(math.dist(place(step), corner), 2) for corner in CORNERS]


def les(step, metres):
    items = [f"{a}[{x:.2f},{y:.2f},{z:.2f}]={m:.2f}" for a, (x, y, z), m in zip(HEX_IDS, CORNERS, metres, strict=True)]
    return " ".join(items) + " le_us=2890 est[3.10,2.20,0.90,71]\r\n"


def lec(step, metres):
    groups = [f"AN{i},{HEX_IDS[i]},{x:.2f},{y:.2f},{z:.2f},{metres[i]:.2f}" for i, (x, y, z) in enumerate(CORNERS)]
    return "DIST,4," + ",".join(groups) + (",POS,3.10,2.20,0.90,71\r\n" if step % 2 else "\r\n")


def arduino(step, metres):
    return "".join(
        f"from: {a}\t Range: {m:.2f} m\t RX power: -68.25 dBm\r\n" for a, m in zip(HEX_IDS, metres, strict=True)
    )


def links(step, metres):
    listed = [{"A": anchor, "R": f"{value:.1f}"} for anchor, value in zip(HEX_IDS, metres, strict=True)]
    return json.dumps({"links": listed}, separators=(",", ":"))


def _centimetres(metres):
    return ",".join([str(round(value * 100)) for value in metres] + ["0"] * 4)


_RSSI = "rssi:(-71.00,-72.50,-73.00,-74.00,0.00,0.00,0.00,0.00)"


def mauwb_first(step, metres):
    return f"AT+RANGE=tid:6,mask:0F,seq:{(250 + step) % 256},range:({_centimetres(metres)}),{_RSSI}\r\n"


def mauwb_second(step, metres):
    head = f"AT+RANGE=tid:6,timer:{step},timerSys:{step},mask:0f,seq:{step % 256}"
    return f"{head},range:({_centimetres(metres)}),{_RSSI},ancid:(21,0,9,30,0,0,0,0)\r\n"


def mauwb_third(step, metres):
    return f"AT+RANGE=tid:6,mask:0F,seq:{step % 256},range:({_centimetres(metres)}),ancid:(21,0,9,30,-1,-1,-1,-1)\r\n"


def mauwb_bridge(step, metres):
    return f'{{"id":6,"range":[{_centimetres(metres)}]}}\n'


def dwm3001_json(step, metres):
    results = [
        {"Addr": f"0x{anchor.lower()}", "Status": "Ok", "D_cm": round(value * 100), "CFO_100ppm": 33}
        for anchor, value in zip(HEX_IDS, metres, strict=True)
    ]
    return json.dumps({"Block": 900 + step, "results": [*results, {"Addr": "0x0099", "Status": "Err"}]}) + "\r\n"


def dwm3001_notice(step, metres):
    parts = [
        f' [mac_address=0x{anchor}, status="SUCCESS", distance[cm]={round(value * 100)}, RSSI[dBm]=-66.5]'
        for anchor, value in zip(HEX_IDS, metres, strict=True)
    ]
    head = f"SESSION_INFO_NTF: {{session_handle=1, sequence_number={step}, block_index={step + 3}, n_measurements=5\n\r"
    return head + ";\n\r".join([*parts, ' [mac_address=0x0099, status="RX_TIMEOUT"]']) + "}\r\n"


def _words(metres):
    return " ".join(f"{round(value * 1000):08x}" for value in metres)


def trek(step, metres):
    counts = f"{step:04x} {step % 256:02x}"
    corrected = f"mc 0f {_words(metres)} {counts} {(2**32 - 350 + 100 * step) % 2**32:08x} a6:0\r\n"
    raw = f"mr 0f {_words([value - 0.1 for value in metres])} {counts} 40224022 a6:0\r\n"
    return raw + corrected + f"ma 07 {_words([0, 7, 8.6, 5])} {counts} 00000100 a0:0\r\n"


def trek_clone(step, metres):
    line = f"mc 00 {_words(metres)} {step:04x} {step % 256:02x} {49_950 + 100 * step:08d} t6:0 0000\r\n"
    return line + "$NKT6,1.00,2.00,3.00,4.00,LO=[no solution]\r\n"


def _millimetres(value):
    return round(value * 1000).to_bytes(3, "little", signed=True)


def _summed(frame):
    return bytes(frame) + bytes([sum(frame) % 256])


def linktrack_tag(step, metres):
    frame = bytearray(127)
    frame[:4] = 0x55, 1, 6, 2
    frame[22:34] = b"".join(map(_millimetres, metres))
    struct.pack_into("<II", frame, 108, 77 + 100 * step, 5000 + 100 * step)
    return _summed(frame)


def linktrack_node3(step, metres, role=2):
    nodes = b"".join(bytes([3 - role, i]) + _millimetres(value) + bytes([171, 158]) for i, value in enumerate(metres))
    head = struct.pack("<BBHBBII6xB", 0x55, 5, 22 + len(nodes), role, 6, 77, 5000 + 100 * step, len(metres))
    return _summed(head + nodes)


def linktrack_node2(step, metres):
    nodes = b"".join(
        bytes([1, i]) + _millimetres(value) + bytes([171, 158, 0, 0, 0, 0, 0, 0]) for i, value in enumerate(metres)
    )
    return _summed(struct.pack("<BBHBBI108xB", 0x55, 4, 120 + len(nodes), 2, 6, 5000 + 100 * step, 4) + nodes)


def linktrack_anchor(step, metres):
    frame = bytearray(b"\x55\x00" + b"\xff" * 893 + b"\xee")
    struct.pack_into("<BB9x8H", frame, 29, 6, 2, *[round(value * 100) for value in metres], 0, 0, 0, 0)
    struct.pack_into("<I", frame, 889, 5000 + 100 * step)
    return bytes(frame)


def linktrack_node4(step, metres):
    ranges = b"".join(bytes([i]) + _millimetres(value) for i, value in enumerate(metres))
    tags = struct.pack("<B2xBB", 6, 90, len(metres)) + ranges
    return _summed(struct.pack("<BBHBBII4xHB", 0x55, 6, 22 + len(tags), 3, 0, 77, 5000 + 100 * step, 4900, 1) + tags)


def linktrack_node5(step, metres):
    nodes = b"".join(
        struct.pack("<BI", 1, 70_000 + i) + _millimetres(m) + bytes([171, 158]) for i, m in enumerate(metres)
    )
    return _summed(struct.pack("<BBHBIII4xHB", 0x55, 8, 25 + len(nodes), 2, 6, 77, 5000 + 100 * step, 4900, 4) + nodes)


def linktrack_aoa(step, metres):
    nodes = b"".join(
        bytes([1, i]) + _millimetres(m) + struct.pack("<hBB2x", -950, 171, 158) for i, m in enumerate(metres)
    )
    return _summed(struct.pack("<BBHBBII4xHB", 0x55, 7, 22 + len(nodes), 2, 6, 77, 5000 + 100 * step, 4900, 4) + nodes)


def makerfabs_dw3000(step, metres):
    sequence = (251 + step) % 256 - 1
    return f"T6,mask:F,seq:{sequence},beacon:3,range:({_centimetres(metres)}),ancid:(0,1,2,3,-1,-1,-1,-1)\r\n"


def haoru(step, metres):
    ranges = ",".join([f"{value:.2f}" for value in metres] + ["NULL"] * 4)
    return f"mi,{7 + step / 10:.3f},{ranges},0.125000,-0.250000,9.750000,0.000000,0.500000,0.000000,T6\r\n"


def bu03_pins(step, metres):
    return b"\xaa\x25\x01" + struct.pack("<8I", *[round(value * 1000) for value in metres], 0, 0, 0, 0) + b"\x07\x55"


def bu03_usb(step, metres):
    raw = [round(value * 1000) for value in metres] + [0x0A0D, 0, 0, 0]  # a line end, in a slot that is masked
    body = struct.pack("<BIHHBB8iB8i16x", 91, 100 * step, 6, 0, (250 + step) % 256, 15, *raw, 1, *[1] * 8)
    return b"CmdM:4" + body + bytes([reduce(xor, body)]) + b"\r\n"


def bu03_text(step, metres):
    return "".join(f"BS{slot}: {value:.3f}m\r\n" for slot, value in enumerate([*metres, 0]))


def uci(step, metres):
    answers = [(a, "Ok (0x0)", m * 100) for a, m in zip(HEX_IDS, metres, strict=True)]
    lines = ["# Ranging Data:", f"sequence n: {30 + step}", "ranging interval: 240.0 ms", "n of measurement: 5"]
    for number, (anchor, status, centimetres) in enumerate([("0099", "RangingRxTimeout (0x21)", 65535), *answers], 1):
        lines += [
            f"# Measurement {number}:",
            f"status: {status}",
            f"mac address: {anchor[:2]}:{anchor[2:].lower()} hex",
        ]
        lines += [f"distance: {centimetres:.1f} cm", "AoA azimuth: 3.5 deg", "rssi: -61.5 dBm"]
    return "\n    ".join(lines) + "\n\n"


def reyax(step, metres):
    answers = zip(HEX_IDS, ["", "a,b", "5 cm", "HELLO"], metres, strict=True)
    return "".join(f"+OK\r\n+ANCHOR_RCV={a},{len(text)},{text},{round(m * 100)} cm,-71\r\n" for a, text, m in answers)


def loco(step, metres):
    return "".join(
        f"Interrogating anchor {i}\r\ndistance {i}: {round(m * 1000):5d}mm\r\n" for i, m in enumerate(metres)
    )


def esphome(step, metres):
    lines = [f"DIST anchor 0xB{i}: {m:.2f}m (from anchor {m + 0.01:.2f}m) took 8000 us" for i, m in enumerate(metres)]
    return "".join(f"[I][tag:7]: {line}\n" for line in [*lines, "DIST anchor 0xB7: 900.00m implausible"])


def decaranging_reception(seconds, peak, taps=1016):
    lines = [
        f"29 10 Rx time = {seconds:.15e} 0000000000".replace("e+", "e+0"),
        "29 10 Rx time(un) = 9.000000000000000e+000 0000000000",
        "RX OK WInd(0735), HLP(0744.2500), PSC(0900), NTH(0100), RSL(-081.5000), FSL(-084.2500), RSMPL(30)",
        "Accum Len 1016",
        *[f"{3 * peak}, {-4 * peak}" if tap == 745 else "-6, 8" for tap in range(taps)],
    ]
    return "\r\n".join(lines) + "\r\n"


def decaranging_range(metres):
    return f"Anchor ToF: 10.000 ns Dist: {metres:.6f} m DistRaw: 1.000000 m Bias: -0.050 m\r\n"


def json_rows(step, metres):
    rows = [
        {"time": 50 + step / 10, "tag": "cart", "anchor": anchor, "range": value, "rx_power": -80.5}
        for anchor, value in zip(HEX_IDS, metres, strict=True)
    ]
    return "".join(json.dumps(row) + "\n" for row in rows)


def json_rounds(step, metres):
    return json.dumps({"time": 50 + step / 10, "tag": "cart", "ranges": dict(zip(HEX_IDS, metres, strict=True))}) + "\n"


@dataclass(frozen=True)
class Board:
    write: object
    format: str
    anchors: list
    tag: str = "0"
    period: float = 0.1
    resolution: float = 1e-9

    def record(self, step):
        written = self.write(step, distances(step))
        return written if isinstance(written, bytes) else written.encode()

    def log(self, rounds=12):
        return b"".join(map(self.record, range(rounds)))


BOARDS = {
    board.write.__name__: board
    for board in [
        Board(les, "dwm1001", HEX_IDS),
        Board(lec, "dwm1001", HEX_IDS),
        Board(arduino, "arduino", HEX_IDS),
        Board(links, "makerfabs", HEX_IDS, period=1.0, resolution=0.0501),
        Board(mauwb_first, "mauwb", SLOTS, "6"),
        Board(mauwb_second, "mauwb", ["21", "0", "9", "30"], "6"),
        Board(mauwb_third, "mauwb", ["21", "0", "9", "30"], "6"),
        Board(mauwb_bridge, "mauwb", SLOTS, "6"),
        Board(dwm3001_json, "dwm3001", HEX_IDS, period=0.2),
        Board(dwm3001_notice, "dwm3001", HEX_IDS, period=0.2),
        Board(trek, "trek1000", SLOTS, "6"),
        Board(trek_clone, "trek1000", SLOTS, "6"),
        Board(linktrack_tag, "linktrack", SLOTS, "6"),
        Board(linktrack_node2, "linktrack", SLOTS, "6"),
        Board(linktrack_node3, "linktrack", SLOTS, "6"),
        Board(linktrack_anchor, "linktrack", SLOTS, "6"),
        Board(linktrack_node4, "linktrack", SLOTS, "6"),
        Board(linktrack_node5, "linktrack", ["70000", "70001", "70002", "70003"], "6"),
        Board(linktrack_aoa, "linktrack", SLOTS, "6"),
        Board(makerfabs_dw3000, "makerfabs-dw3000", SLOTS, "6", period=1.4),
        Board(haoru, "trek1000", SLOTS, "6"),
        Board(bu03_pins, "bu03", SLOTS),
        Board(bu03_usb, "bu03", SLOTS, "6"),
        Board(bu03_text, "bu03-text", SLOTS),
        Board(uci, "dwm3001-uci", HEX_IDS, period=0.24),
        Board(reyax, "reyax", HEX_IDS),
        Board(loco, "loco", SLOTS),
        Board(esphome, "esphome", ["B0", "B1", "B2", "B3"], period=5),
        Board(json_rounds, "jsonl", HEX_IDS, "cart"),
        Board(json_rows, "jsonl", HEX_IDS, "cart"),
    ]
}
