import numpy as np
import pytest

from pointpillars_trt.io.datasets.kitti import KittiFolder
from pointpillars_trt.simulation.rays import FAR, cast_things
from pointpillars_trt.simulation.scan import ROAD, simulate
from pointpillars_trt.simulation.scanner import Scanner
from pointpillars_trt.simulation.shapes import CLASSES, stock
from pointpillars_trt.stages.overlap import bev_iou, footprint, points_in_boxes


def scans(count, **scanner):
    return [simulate(Scanner(**scanner), np.random.default_rng(seed)) for seed in range(count)]


@pytest.mark.parametrize("seed", range(8))
def test_rays_stop_where_marching_along_them_first_enters_a_part(seed):
    rng, (shapes, kinds) = np.random.default_rng(seed), stock()
    shapes = shapes._replace(forms=shapes.forms * (np.arange(9) < 6))  # opaque
    shape = rng.choice(kinds[("car", "truck", "cyclist", "shed")[seed % 4]])
    rays = Scanner(beams=12, columns=96, fan=(-30, 10), pitch=5 * seed - 15).rays(rng, seed)
    bearings = rays.phases[:, None] + np.arange(96) * 2 * np.pi / 96
    up = np.broadcast_to(rays.elevations[:, None], bearings.shape)
    own = np.dstack([np.cos(up) * np.cos(bearings), np.cos(up) * np.sin(bearings), np.sin(up)])
    directions, ranges = (
        (own @ rays.rotation.T).astype("f4", order="C"),
        np.full(up.shape, FAR, "f4"),
    )
    foot, scale, yaw = (3.5 * np.cos(seed), 3.5 * np.sin(seed), 0.1), (1.1, 0.9, 1.2), seed + 1.4
    poses = np.array([[*foot, *scale, yaw]])
    met = cast_things(rays, directions, ranges, shapes, np.array([shape]), poses, rng.random(99))

    def inside(distances):
        x, y, z = (directions * distances[..., None] + (0, 0, rays.height) - foot).T
        turned = (x + 1j * y) * np.exp(-1j * yaw)
        local, within = np.array([turned.real, turned.imag, z]).T / scale, False
        for part in range(*shapes.starts[shape : shape + 2]):
            unit = (local - shapes.centres[part]) @ shapes.inverses[part].T
            x, y, z = np.moveaxis(unit, -1, 0)
            front, rear, side = np.multiply.outer(shapes.forms[part, 3:6], (z + 1) / 2)
            limits = x + front, rear - x, abs(y) + side, abs(z), unit**2 @ shapes.forms[part, :3]
            within |= np.max(limits, axis=0) <= 1
        return within

    assert (met == 0).sum() > 5 and inside(ranges + 2e-5)[met == 0].all()
    for share in np.linspace(0.02, 0.999, 40):
        assert not inside(share * np.minimum(ranges, 8)).any()


def test_labels_hold_their_objects_points_stand_on_the_ground_and_do_not_overlap():
    seen = set()
    for scan in scans(6):
        seen |= set(scan.labels)
        padded = scan.boxes + np.array([0, 0, 0, 0.2, 0.2, 0.2, 0])  # noise, and the land's bend
        held = np.array([(points_in_boxes(scan.points, b[None]) == 0).sum() for b in padded])
        assert (scan.counts > 0).all() and (held >= 0.9 * scan.counts).all()
        near = scan.boxes[np.hypot(*scan.boxes[:, :2].T) < 15]
        np.testing.assert_allclose(near[:, 2] - near[:, 5] / 2, ROAD + 0.1, atol=0.25)
        floors = [footprint(*box[[0, 1, 3, 4, 6]]) for box in scan.boxes]
        assert max(bev_iou(a, b) for n, a in enumerate(floors) for b in floors[:n]) < 0.2
    assert seen == set(range(len(CLASSES)))


@pytest.mark.parametrize("pitch", [0, 20])
def test_points_lie_on_the_beams_of_the_sensor_that_is_described(pitch):
    (scan,) = scans(1, beams=4, columns=500, fan=(-30, 0), height=3, pitch=pitch)
    x, y, z = (scan.points[:, :3] - (0, 0, ROAD + 3)).T
    turned = (x + 1j * z) * np.exp(1j * np.radians(pitch))
    elevations = np.degrees(np.arctan2(turned.imag, np.hypot(turned.real, y)))
    beams = np.round(elevations / 10) * 10
    assert set(beams) == {-30, -20, -10, 0} and 700 < len(x) <= 2000
    np.testing.assert_allclose(elevations, beams, atol=3)  # the vehicle sways


def test_the_verb_writes_a_labelled_folder_that_its_seed_fixes(cli, tmp_path):
    for name, seed in ("a", 0), ("b", 0), ("c", 1):
        options = "--frames", 2, "--beams", 16, "--fan", -15, 15, "--seed", seed
        assert cli("simulate", tmp_path / name, *options).code == 0
    a, b, c = (KittiFolder(tmp_path / name) for name in "abc")
    assert a.frames == ["000000", "000001"] and "Car" in a.objects("000001").names
    assert np.array_equal(a.points("000001"), b.points("000001"))
    assert len(a.points("000001")) != len(c.points("000001"))
    again = cli("simulate", tmp_path / "a")
    assert again.code == 2 and "not empty" in again.err


@pytest.mark.parametrize(
    "options", [("--beams", 0), ("--fan", 15, -15), ("--height", "nan"), ("--columns", 10**7)]
)
def test_an_impossible_sensor_is_refused(cli, tmp_path, options):
    outcome = cli("simulate", tmp_path / "set", *options)
    assert outcome.code == 2 and options[0][2:] in outcome.err and not any(tmp_path.iterdir())
