import numpy as np
import pytest
from faultless import faultless
from scipy.integrate import cumulative_trapezoid
from scipy.spatial.transform import Rotation

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Mount
from firstpath.simulate.run import simulate

IDEAL_IMU = dict.fromkeys(["force_noise", "gyro_noise", "force_bias", "gyro_bias", "vibration"], 0) | {"rate": 200}
IDEAL_WHEELS = dict.fromkeys(["speed_noise", "yaw_rate_noise", "scale", "yaw_rate_bias"], 0) | {"rate": 200}
G = 9.80665


def drive(seed=0, duration=30, **keys):
    tag = {"id": "T", "motion": "vehicle", "height": 10, "pause": 1, "imu": IDEAL_IMU}
    return simulate(faultless(tags=[tag | keys], duration=duration), seed)


@pytest.mark.parametrize("motion", ["vehicle", "walking", "drone"])
def test_an_ideal_imu_integrates_to_the_true_poses(motion):
    run = drive(motion=motion, duration=12)
    imu, attitude = run.imu, [Rotation.from_euler("ZYX", run.attitude[0, ::-1]).as_matrix()]
    for step in Rotation.from_rotvec((imu.rate[1:] + imu.rate[:-1]) / 400).as_matrix():
        attitude.append(attitude[-1] @ step)
    true = Rotation.from_euler("ZYX", run.attitude[:, ::-1])
    assert (
        Rotation.from_matrix(attitude[::20]).inv() * true
    ).magnitude().max() < 0.005  # half a sample of a step in the rate
    acceleration = np.einsum("nij,nj->ni", attitude, imu.force) - [0, 0, G]
    moved = cumulative_trapezoid(
        cumulative_trapezoid(acceleration, dx=0.005, axis=0, initial=0), dx=0.005, axis=0, initial=0
    )
    assert np.ptp(run.truth.position, axis=0).max() > 2
    assert np.abs(moved[::20] - (run.truth.position - run.truth.position[0])).max() < 0.15
    assert (np.abs(run.attitude[:, :2]).max() > 0.05) == (motion == "drone")


@pytest.mark.parametrize(("seed", "path"), [(0, []), (1, []), (2, [[1, 1], [8, 1], [8, 6]])])
def test_ideal_wheels_integrate_to_the_true_track_through_stops_and_reversals(seed, path):
    run = drive(seed, 60, odometry=IDEAL_WHEELS, path=path)
    yaw = run.truth.yaw[0] + cumulative_trapezoid(run.odometry.yaw_rate, dx=0.005, initial=0)
    moved = cumulative_trapezoid(run.odometry.speed * np.exp(1j * yaw), dx=0.005, initial=0)
    assert np.abs(moved[::20] - (run.truth.position - run.truth.position[0]) @ [1, 1j, 0]).max() < 0.02
    assert np.abs(run.odometry.yaw_rate).max() < 5


def test_each_sensor_error_is_what_its_key_says():
    ideal = drive(odometry=IDEAL_WHEELS)
    imu = IDEAL_IMU | {"lag": 0.1, "scale": 0.05, "mounting": [180, 0, 0], "force_noise": 0.02}
    run = drive(imu=imu, odometry=IDEAL_WHEELS | {"scale": 0.03, "yaw_rate_bias": 0.01, "slip": 0.2})
    assert np.std(run.imu.force[20:] - 1.05 * ideal.imu.force[:-20] * [1, -1, -1]) == pytest.approx(0.02, rel=0.05)
    assert run.imu.rate[20:] == pytest.approx(ideal.imu.rate[:-20] * [1, -1, -1], abs=1e-5)
    moving = ideal.odometry.speed > 0.1
    ratio = run.odometry.speed[moving] / ideal.odometry.speed[moving]
    assert np.median(ratio) == pytest.approx(1.03, abs=1e-4)
    assert 0.05 < np.mean(ratio > 1.031) < 0.4
    assert np.median(run.odometry.yaw_rate - ideal.odometry.yaw_rate) == pytest.approx(0.01, abs=1e-5)


def test_samples_join_across_blocks_even_those_without_ranges():
    run = drive(duration=300, rate=0.005, imu=IDEAL_IMU | {"rate": 1000})
    assert np.abs(run.imu.time - np.arange(300_000) / 1000).max() < 1e-6


def test_tags_on_a_body_range_from_their_mounts():
    first = {"id": "L", "body": "cart", "mount": [0.5, 0.3, 1], "motion": "vehicle", "height": 19, "count": 2}
    run = simulate(faultless(tags=[first, {"id": "R", "body": "cart", "mount": [-0.5, 0, 1], "count": 2}]))
    assert run.truth.tags == ("cart1", "cart2")
    assert run.bodies["R2"] == Mount("cart2", (-0.5, 0, 1))
    origin, yaw = np.repeat(run.truth.position, 4, axis=0), np.repeat(run.truth.yaw, 4)
    x, y, z = np.array([run.bodies[tag].at for tag in run.ranges.tags])[run.ranges.tag].T
    antenna = origin + np.column_stack([x * np.cos(yaw) - y * np.sin(yaw), x * np.sin(yaw) + y * np.cos(yaw), z])
    distance = np.linalg.norm(antenna - run.site.positions[run.ranges.anchor], axis=1)
    assert np.abs(run.ranges.range - distance).max() < 0.06


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ([{"id": "T", "odometry": {}}], r"tags\[1\].odometry: only wheels"),
        (
            [{"id": "L", "body": "b"}, {"id": "R", "body": "b", "speed": 2}],
            r"tags\[2\].speed: differs from that of 'L'",
        ),
        ([{"id": "L", "body": "R"}, {"id": "R"}], "'R' is used more than once"),
    ],
)
def test_a_body_that_cannot_be_is_refused(tags, message):
    with pytest.raises(FirstpathError, match=message):
        faultless(tags=tags)
