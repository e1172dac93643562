"""An IMU or wheels help with no tuning and no starting pose, and never do harm."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import rides
from rides import ONE_TAG, TWO_TAGS, during, errors, yaw_errors
from walks import HALL, HEIGHT, assert_same, site_at

from firstpath import FirstpathError, Status, Tracker, locate, read_fixes, read_truth
from firstpath.core.types import Fixes, Mount, Ranges
from firstpath.formats.write import write_anchors, write_imu, write_odometry, write_ranges

BOTH_WAYS = pytest.mark.parametrize("causal", [True, False], ids=["causal", "smoothed"])
CENTRED = {"front": Mount("robot")}
IMU, WHEELS = rides.imu(), rides.odometry()
SENSORS = {"imu": {"imu": IMU}, "wheels": {"odometry": WHEELS}, "both": {"imu": IMU, "odometry": WHEELS}}
EACH = pytest.mark.parametrize("sensors", SENSORS.values(), ids=SENSORS)
ROLLED = np.array([1.0, -1.0, -1.0])


def ride(ranges=None, body=ONE_TAG, site=HALL, since=8.0, **options):
    """The fixes once it has got going, and the notes as one text."""
    ranges = rides.radio(body) if ranges is None else ranges
    result = locate(ranges, site, body=body, **{"height": HEIGHT, "causal": True} | options)
    return result.fixes.take(result.fixes.time > since), "\n".join(result.summary.findings)


@cache
def radio_alone(causal=True):
    """Under the plain policy, which a body with a sensor takes by default."""
    return errors(ride(body=CENTRED, causal=causal, model="prior")[0]).mean()


def assert_helps(fixes, causal=True, degrees=3.0):
    assert errors(fixes).mean() < 0.9 * radio_alone(causal)
    assert np.degrees(np.median(yaw_errors(fixes))) < degrees
    assert np.mean(yaw_errors(fixes) < 2.5 * fixes.yaw_sd) > 0.9
    assert np.mean(fixes.status == Status.OK) > 0.98


@BOTH_WAYS
@EACH
def test_a_sensor_gives_heading_and_a_better_position(sensors, causal):
    fixes, notes = ride(causal=causal, **sensors)
    assert_helps(fixes, causal)
    assert np.degrees(np.abs([fixes.roll, fixes.pitch]).mean()) < 1.5
    assert not notes


@BOTH_WAYS
@EACH
def test_sensors_work_with_differences_of_distance(sensors, causal):
    ranges = rides.differences(rides.radio())
    alone = ride(rides.differences(rides.radio(CENTRED)), CENTRED, causal=causal)[0]
    fixes = ride(ranges, causal=causal, **sensors)[0]
    assert errors(fixes).mean() < errors(alone).mean()
    assert np.degrees(np.median(yaw_errors(fixes))) < 3


@pytest.mark.parametrize("sensor", ["imu", "odometry"])
def test_yaw_sd_is_wide_until_the_heading_can_be_seen(sensor):
    fixes, _ = ride(rides.radio(rest=20), since=0, **{sensor: getattr(rides, sensor)(rest=20)})
    standing, moving = during(fixes, 1, 20), fixes.time > 30
    assert fixes.yaw_sd[standing].min() > 0.6
    assert np.all(fixes.status[standing] == Status.OK)
    assert np.mean(yaw_errors(fixes, rest=20) < 2.5 * fixes.yaw_sd) > 0.95
    assert fixes.yaw_sd[moving].max() < 0.2


def test_two_tags_keep_their_heading_beside_an_imu_at_rest():
    abreast = {"left": Mount("robot", (0, 0.3, 0)), "right": Mount("robot", (0, -0.3, 0))}
    fixes, _ = ride(rides.radio(abreast, 15, rest=20), abreast, since=4, imu=rides.imu(15, rest=20))
    assert max(fixes.yaw_sd.max(), yaw_errors(fixes, rest=20).max()) < 0.2


@pytest.mark.parametrize(("sensor", "note"), [(IMU, False), (replace(IMU, rate=IMU.rate[:, ::-1]), True)])
def test_the_lstm_also_tells_a_sound_imu_from_a_faulty_one(sensor, note):
    fixes, notes = ride(body=CENTRED, imu=sensor, model="shipped", since=15)
    assert ("set aside" in notes) == note
    assert errors(fixes).mean() < (1.3 if note else 1.0) * radio_alone()
    assert note or np.degrees(np.median(yaw_errors(fixes))) < 4


@BOTH_WAYS
@pytest.mark.parametrize("sensor", ["imu", "odometry"])
def test_a_sensors_lag_is_found(sensor, causal):
    fixes, notes = ride(body=TWO_TAGS, causal=causal, **{sensor: getattr(rides, sensor)(lag=0.13)})
    assert_helps(fixes, causal, degrees=2.0)
    assert float(notes.partition("has stamps ")[2][:5]) == pytest.approx(0.13, abs=0.03)


@pytest.mark.parametrize("body", [ONE_TAG, TWO_TAGS], ids=len)
def test_an_upside_down_mount_is_found(body):
    fixes, notes = ride(body=body, imu=replace(IMU, force=IMU.force * ROLLED, rate=IMU.rate * ROLLED))
    assert_helps(fixes)
    assert notes == "the IMU of robot is mounted upside down"


@pytest.mark.parametrize(("scale", "note"), [(10.35 / 9.81, ""), (1 / 9.81, "in g"), (102, "in thousandths of g")])
def test_the_scale_and_the_unit_of_gravity_are_found(scale, note):
    force = scale * IMU.force
    force[0] *= 0.2  # a jolt, as it is set down
    fixes, notes = ride(height=None, imu=replace(IMU, force=force))
    assert_helps(fixes)
    assert np.abs(fixes.position[:, 2] - HEIGHT).mean() < 0.12
    assert notes == (note and f"the IMU of robot gives its forces {note}")


def test_a_site_whose_z_axis_points_down_is_found():
    fixes, notes = ride(site=replace(HALL, positions=HALL.positions * ROLLED), height=None, imu=IMU)
    assert_helps(replace(fixes, position=fixes.position * ROLLED, yaw=-fixes.yaw))
    assert "z axis points down" in notes


def test_wheels_that_count_clockwise_are_found():
    fixes, notes = ride(body=TWO_TAGS, odometry=replace(WHEELS, yaw_rate=-WHEELS.yaw_rate))
    assert_helps(fixes)
    assert "the odometry of robot counts its turns clockwise" in notes


def test_an_imu_tells_which_side_of_level_anchors_a_drone_is_on():
    site, ranges = site_at((0, 0, 1.4), (12, 0, 1.4), (12, 8, 1.4), (0, 8, 1.4)), rides.radio(CENTRED)
    ranges = replace(ranges.take(ranges.anchor < 4), anchors=site.anchors)
    z, place = 0.1 + 0.5 * np.sin(1.5 * ranges.time), rides.place(ranges.time)
    distance = np.linalg.norm(np.column_stack([place.real, place.imag, z]) - site.positions[ranges.anchor], axis=1)
    ranges = replace(ranges, range=np.random.default_rng(0).normal(distance, 0.03))
    climbing = replace(IMU, force=IMU.force - np.outer(0.5 * 1.5**2 * np.sin(1.5 * IMU.time), [0, 0, 1]))
    fixes, _ = ride(ranges, CENTRED, site, since=25, height=None, imu=climbing)
    assert np.abs(fixes.position[:, 2] - 0.1 - 0.5 * np.sin(1.5 * fixes.time)).mean() < 0.4


def held(sensor, *columns):
    """The readings stay as they were from 15 s to 25 s."""
    rows = np.where(during(sensor, 15, 25), np.searchsorted(sensor.time, 15), np.arange(len(sensor)))
    return replace(sensor, **{name: getattr(sensor, name)[rows] for name in columns})


SLIPPING = replace(WHEELS, speed=WHEELS.speed * (1 + 0.6 * during(WHEELS, 15, 25)))
SWAPPED = replace(IMU, force=IMU.force[:, [1, 0, 2]])
FAULTS = {
    "IMU pauses": ({"imu": IMU.take(~during(IMU, 15, 25))}, "IMU of robot was silent"),
    "IMU stops": ({"imu": IMU.take(IMU.time < 15)}, "IMU of robot was silent"),
    "IMU freezes": ({"imu": held(IMU, "force", "rate")}, "IMU of robot was frozen"),
    "forces swapped": ({"imu": SWAPPED}, "IMU of robot was set aside"),
    "rates swapped": ({"imu": replace(IMU, rate=IMU.rate[:, ::-1])}, "IMU of robot was set aside"),
    "wheels pause": ({"odometry": WHEELS.take(~during(WHEELS, 15, 25))}, "odometry of robot was silent"),
    "wheels freeze": ({"odometry": held(WHEELS, "speed", "yaw_rate")}, "odometry of robot was set aside"),
    "wheels slip": ({"odometry": SLIPPING}, "odometry of robot was set aside"),
    "wheels in km/h": ({"odometry": replace(WHEELS, speed=3.6 * WHEELS.speed)}, "odometry of robot was set aside"),
    "wheels slip under an IMU": ({"imu": IMU, "odometry": SLIPPING}, "odometry of robot was set aside"),
    "forces swapped over wheels": ({"imu": SWAPPED, "odometry": WHEELS}, "IMU of robot was set aside"),
}


@BOTH_WAYS
@pytest.mark.parametrize(("sensors", "note"), FAULTS.values(), ids=FAULTS)
def test_a_faulty_sensor_is_named_and_does_no_harm(sensors, note, causal):
    fixes, notes = ride(body=CENTRED, causal=causal, **sensors)
    assert note in notes
    assert errors(fixes).mean() < 1.1 * radio_alone(causal)
    assert errors(fixes).max() < 0.5
    assert np.mean(yaw_errors(fixes) < 2.5 * fixes.yaw_sd) > 0.85


def test_a_gyro_that_saturates_is_named_and_the_heading_stays_honest():
    """The body spins once about its z axis, at up to twice the gyro's range."""

    def spun(time):
        phase = 2 * np.pi * np.clip((time - 20) / 1.5, 0, 1)
        return phase - np.sin(phase)

    level = (IMU.force[:, 0] + 1j * IMU.force[:, 1]) * np.exp(-1j * spun(IMU.time))
    rate = IMU.rate + np.outer(100 * (spun(IMU.time) - spun(IMU.time - 0.01)), [0, 0, 1])
    imu = replace(IMU, force=np.column_stack([level.real, level.imag, IMU.force[:, 2]]), rate=rate.clip(-4.36, 4.36))
    fixes, notes = ride(body=CENTRED, imu=imu)
    assert "saturated" in notes
    assert errors(fixes).mean() < radio_alone()
    fixes = fixes.take(~during(fixes, 20, 21.5))
    assert np.mean(yaw_errors(fixes) < 2.5 * fixes.yaw_sd) > 0.9


def test_an_imu_that_starts_after_the_wheels_is_taken_up():
    fixes, notes = ride(imu=IMU.take(IMU.time > 10), odometry=WHEELS, since=20)
    assert_helps(fixes)
    assert np.ptp(fixes.roll) > 0  # which wheels do not give
    assert not notes


@BOTH_WAYS
@EACH
def test_fixes_go_on_through_a_radio_gap(sensors, causal):
    ranges = rides.radio()
    fixes, _ = ride(ranges.take(~during(ranges, 20, 23)), causal=causal, **sensors)
    gap = fixes.take(during(fixes, 20.3, 23))
    assert len(gap) >= 26
    assert np.all(gap.status == Status.COASTING)
    assert errors(gap).max() < (0.8 if causal else 0.15)  # a straight line misses by over 2 m
    assert np.all(errors(gap) < 3 * np.sqrt(gap.covariance[:, 0] + gap.covariance[:, 2]))


@BOTH_WAYS
@pytest.mark.parametrize("rate", [4, 30, 200])
def test_the_output_rate_holds_through_a_gap(rate, causal):
    ranges = rides.radio()
    fixes, _ = ride(ranges.take(~during(ranges, 20, 25)), causal=causal, odometry=WHEELS, output_rate=rate)
    np.testing.assert_allclose(np.diff(fixes.time), 1 / rate, atol=1e-9)
    assert errors(fixes).mean() < 0.06


@pytest.mark.parametrize("output_rate", [None, 20])
def test_a_stream_gives_the_fixes_of_its_log(output_rate):
    ranges = rides.radio(seconds=12)
    streams = {"ranges": ranges.take(~during(ranges, 8, 10)), "imu": rides.imu(12), "odometry": rides.odometry(12)}
    tracker = Tracker(HALL, height=HEIGHT, body=ONE_TAG, output_rate=output_rate)
    parts = [
        tracker.update(**{name: rows.take(during(rows, step / 8, (step + 1) / 8)) for name, rows in streams.items()})
        for step in range(96)
    ]
    assert_same(Fixes.concatenate(parts), ride(since=-1, output_rate=output_rate, **streams)[0], 1e-6)


def test_a_stream_whose_samples_come_late_still_gains():
    ranges, tracker = rides.radio(), Tracker(HALL, height=HEIGHT, body=ONE_TAG)
    parts = [
        tracker.update(ranges.take(during(ranges, now, now + 0.1)), imu=IMU.take(during(IMU, now - 0.15, now - 0.05)))
        for now in np.arange(400) / 10 + 1e-4
    ]
    fixes = Fixes.concatenate(parts)
    assert_helps(fixes.take(fixes.time > 8))


def test_by_default_only_a_body_with_a_sensor_takes_the_plain_policy():
    assert_same(ride(imu=IMU)[0], ride(imu=IMU, model="prior")[0])
    assert_same(ride(body=TWO_TAGS)[0], ride(body=TWO_TAGS, model="shipped")[0])


def test_two_bodies_each_have_their_own_sensor():
    other = replace(rides.radio(CENTRED, seed=1), tags=("cart",))
    ranges, wheels = Ranges.concatenate([rides.radio(), other]), replace(WHEELS, tags=("cart",))
    fixes, notes = ride(ranges, imu=replace(IMU, tags=("front",)), odometry=wheels)
    for name in ("robot", "cart"):
        assert_helps(fixes.take(fixes.tag == fixes.tags.index(name)))
    assert not notes


REFUSALS = {
    "look like degrees a second, not radians: name the columns as in gz_deg": replace(IMU, rate=np.degrees(IMU.rate)),
    "lack gravity": replace(IMU, force=IMU.force - [0, 0, 9.81]),
    "both need the same clock": replace(IMU, time=IMU.time + 1.7e9),
    "the IMU is of drone, but the ranges are of front": replace(IMU, tags=("drone",)),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_an_imu_that_cannot_be_used_is_refused_by_name(reason):
    with pytest.raises(FirstpathError, match=reason):
        ride(imu=REFUSALS[reason])


def test_the_command_takes_sensors_in_named_units(cli, tmp_path):
    log, anchors, imu, wheels, out = (tmp_path / f"{name}.csv" for name in ("log", "anchors", "imu", "wheels", "out"))
    write_ranges(log, rides.radio(CENTRED))
    write_anchors(anchors, HALL)
    write_odometry(wheels, replace(WHEELS, tags=("front",)))
    write_imu(imu, replace(IMU, force=IMU.force / 9.80665, rate=np.degrees(IMU.rate), tags=("front",)))
    imu.write_text(imu.read_text().replace('"', "").replace("gx,gy,gz", "gx_deg,gy_deg,gz_deg", 1))
    done = cli("locate", log, "--anchors", anchors, "--imu", imu, "--odometry", wheels, "--output-rate", 25, "-o", out)
    fixes = read_fixes(out)
    assert_helps(fixes.take(fixes.time > 8), causal=False)
    np.testing.assert_allclose(np.diff(fixes.time), 0.04, atol=1e-6)
    assert "note: the IMU of front gives its forces in g" in done.stderr


def test_a_bags_imu_is_used_in_a_frame_whose_z_points_down(real_data):
    bag = real_data / "logs" / "isas-walk1.bag"
    result = locate(bag, real_data / "isas-walk" / "anchors.csv", imu=bag, causal=True)
    assert any("z axis points down" in note for note in result.summary.findings)
    assert not any("set aside" in note for note in result.summary.findings)
    assert np.degrees(np.median(result.fixes.yaw_sd)) < 12


def test_a_crazyflies_log_gives_differences_and_its_imu(real_data):
    log, folder = real_data / "logs" / "crazyflie-log05.bin", real_data / "bitcraze-still"
    result = locate(log, folder / "anchors.csv", imu=log)
    fixes = result.fixes.take(slice(len(result.fixes) // 2, None))
    assert np.hypot(*(fixes.position - read_truth(folder / "still.truth.csv").position[0])[:, :2].T).mean() < 0.35
    assert 0 < np.degrees(np.abs([fixes.roll, fixes.pitch]).max()) < 5
    assert fixes.yaw_sd.min() > 0.5  # it stands still
    assert not any("IMU" in note for note in result.summary.findings)
