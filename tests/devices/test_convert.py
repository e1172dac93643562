import numpy as np
from devices.boards import BOARDS, CORNERS, HEX_IDS

from firstpath.formats.devices.logs import read_log
from firstpath.formats.read import read_anchors, read_ranges


def test_ranges_and_anchors_are_written_and_skips_are_told(cli, tmp_path):
    log, ranges, anchors = tmp_path / "walk.csv", tmp_path / "ranges.csv", tmp_path / "anchors.csv"
    log.write_bytes(BOARDS["lec"].log() + b"DIST,4,AN0,00")
    done = cli("convert", log, "-o", ranges, "--anchors-out", anchors, "--rate", 2, "--tag-id", "cart")
    assert "skipped 1: cut or garbled" in done.stderr
    written = read_ranges(ranges).ranges
    np.testing.assert_array_equal(written.range, read_log(log, "lec").ranges.range)
    assert (written.tags, written.anchors, written.time[-1]) == (("cart",), tuple(HEX_IDS), 5.5)
    np.testing.assert_array_equal(read_anchors(anchors).positions, CORNERS)


def test_a_pipe_and_a_named_format(cli):
    done = cli("convert", "-", "--format", "arduino-pairs", input="82,1.75\n83,4.10\n82,1.80\n")
    assert done.stdout.splitlines()[1:] == ["0,0,82,1.75", "0,0,83,4.1", "0.1,0,82,1.8"]


def test_refusals_write_nothing(refused, tmp_path):
    log, out = tmp_path / "log.txt", tmp_path / "out.csv"
    log.write_bytes(BOARDS["trek"].log())
    assert "also an input" in refused("convert", log, "-o", log)
    assert "does not carry" in refused("convert", log, "-o", out, "--anchors-out", tmp_path / "anchors.csv")
    assert "holds no mauwb ranges" in refused("convert", log, "-o", out, "--format", "mauwb")
    assert "choose from" in refused("convert", log, "-o", out, "--format", "pozyx")
    assert [path.name for path in tmp_path.iterdir()] == ["log.txt"]
    assert log.read_bytes() == BOARDS["trek"].log()
