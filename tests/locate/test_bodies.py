"""Tags at known mounts give one pose, which reaches every output."""

import json
from dataclasses import replace

import numpy as np
import pytest
import rides
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from rides import ONE_TAG, TWO_TAGS, errors, yaw_errors
from scipy.spatial.transform import Rotation
from walks import HALL, HEIGHT, assert_same, misses, save, walk

from firstpath import FirstpathError, Ranges, Status, Tracker, locate, read_fixes
from firstpath.core.types import Fixes, Track

BOTH_WAYS = pytest.mark.parametrize("causal", [True, False], ids=["causal", "smoothed"])


def pose(ranges, bodies=TWO_TAGS, height=HEIGHT, **options):
    return locate(ranges, HALL, body=bodies, height=height, **options).fixes


def in_ellipse(fixes):
    miss = fixes.position[:, 0] + 1j * fixes.position[:, 1] - rides.place(fixes.time)
    (x, y), (xx, xy, yy, _) = (miss.real, miss.imag), fixes.covariance.T
    return np.mean(x * x * yy - 2 * x * y * xy + y * y * xx < 5.991 * (xx * yy - xy * xy))


@BOTH_WAYS
@pytest.mark.parametrize("height", [HEIGHT, None])
def test_two_tags_give_the_origin_and_its_heading(causal, height):
    fixes = pose(rides.radio(TWO_TAGS), height=height, causal=causal)
    assert {fixes.tags[code] for code in fixes.tag} == {"robot"}
    fixes = fixes.take(fixes.time > 2)
    assert errors(fixes).mean() < 0.07
    assert np.degrees(np.median(yaw_errors(fixes))) < 7
    assert np.mean(yaw_errors(fixes) < 2 * fixes.yaw_sd) > 0.9
    assert np.degrees(np.median(fixes.yaw_sd)) < 15
    assert np.mean(fixes.status == Status.OK) > 0.98


@BOTH_WAYS
@pytest.mark.parametrize("lost_at", [0, 10])
def test_one_tag_alone_gives_no_heading_and_an_ellipse_that_holds_the_origin(causal, lost_at):
    ranges = rides.radio(TWO_TAGS)
    fixes = pose(ranges.take((ranges.tag == 0) | (ranges.time < lost_at)), causal=causal)
    fixes = fixes.take(fixes.time > lost_at + 4)
    assert fixes.yaw_sd.min() > 1.5
    assert errors(fixes).max() < 0.55
    assert in_ellipse(fixes) > 0.95


def test_other_tags_are_located_beside_a_body_as_they_are_alone():
    walker, truth = walk(20, tag="walker")
    fixes = pose(Ranges.concatenate([rides.radio(TWO_TAGS, 20), walker]), causal=True)
    own = fixes.take(fixes.tag == fixes.tags.index("walker"))
    assert_same(own, locate(walker, HALL, height=HEIGHT, causal=True).fixes, 1e-9)
    assert misses(own, truth).mean() < 0.08
    assert np.isnan(own.yaw).all()
    assert np.all(np.diff(fixes.time) >= 0)


def test_a_stream_gives_the_poses_of_its_log():
    ranges, tracker = rides.radio(TWO_TAGS, 8), Tracker(HALL, height=HEIGHT, body=TWO_TAGS)
    streamed = Fixes.concatenate([tracker.update(ranges.take(ranges.time == time)) for time in np.unique(ranges.time)])
    logged = pose(ranges, causal=True)
    assert_same(streamed, logged, 1e-9)
    np.testing.assert_allclose(streamed.yaw, logged.yaw, atol=1e-9)


@BOTH_WAYS
def test_the_output_rate_is_steady_whatever_the_radios(causal):
    fixes = pose(rides.radio(TWO_TAGS, 20), causal=causal, output_rate=50)
    np.testing.assert_allclose(np.diff(fixes.time), 0.02, atol=1e-9)
    fixes = fixes.take(fixes.time > 2)
    assert errors(fixes).mean() < 0.07
    assert np.mean(yaw_errors(fixes) < 2 * fixes.yaw_sd) > 0.9


def test_bodies_that_cannot_be_used_are_refused_by_name():
    ranges = rides.radio(TWO_TAGS, 2)
    with pytest.raises(FirstpathError, match="the bodies have the tags front, but the ranges left"):
        pose(replace(ranges, tags=("left", "right")), ONE_TAG)
    with pytest.raises(FirstpathError, match="need the tracker"):
        pose(ranges, method="mle")
    with pytest.raises(FirstpathError, match="output rate must be above 0"):
        pose(ranges, output_rate=0)


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """The words that locate a ride with two tags, and its true poses."""
    folder, time = tmp_path_factory.mktemp("bodies"), np.arange(750) / 50
    position = np.column_stack([rides.place(time).real, rides.place(time).imag, np.full(len(time), HEIGHT)])
    truth = Track(time, np.zeros(len(time), np.int32), position, ("robot",), rides.yaw(time))
    log, poses, anchors = save(folder, rides.radio(TWO_TAGS, 15), truth)
    (folder / "body.csv").write_text("body,tag,x,y,z\nrobot,front,0.3,0,0\nrobot,back,-0.3,0.1,0\n")
    return ("locate", log, "--anchors", anchors, "--body", folder / "body.csv", "--height", f"robot={HEIGHT}"), poses


def test_heading_reaches_the_table_and_evaluate(cli, command, tmp_path):
    words, truth = command
    cli(*words, "-o", tmp_path / "fixes.csv")
    miss = np.degrees(yaw_errors(read_fixes(tmp_path / "fixes.csv")))
    figures = json.loads(cli("evaluate", tmp_path / "fixes.csv", "--truth", truth, "--json").stdout)
    assert figures["overall"]["heading"]["median"] == pytest.approx(np.median(miss), rel=0.05)
    assert np.median(miss) < 5


def test_orientation_reaches_tum(cli, command, tmp_path):
    cli(*command[0], "-o", tmp_path / "fixes.tum")
    rows = np.loadtxt(tmp_path / "fixes.tum")
    miss = Rotation.from_quat(rows[:, 4:]) * Rotation.from_euler("z", -rides.yaw(rows[:, :1]))
    assert np.degrees(np.median(miss.magnitude())) < 5


def test_orientation_reaches_mcap_with_a_covariance_that_is_not_singular(cli, command, tmp_path):
    cli(*command[0], "-o", tmp_path / "fixes.mcap")
    with (tmp_path / "fixes.mcap").open("rb") as file:
        messages = list(make_reader(file, decoder_factories=[DecoderFactory()]).iter_decoded_messages())
    assert len(messages) == 300
    pose = messages[200].decoded_message.pose
    turn, covariance = pose.pose.orientation, np.reshape(pose.covariance, (6, 6))
    miss = Rotation.from_quat([turn.x, turn.y, turn.z, turn.w]) * Rotation.from_euler("z", -rides.yaw(10.013))
    assert miss.magnitude() < 3 * np.sqrt(covariance[5, 5]) < 0.6
    assert np.linalg.eigvalsh(covariance).min() > 0
