"""Writes points in every format, with each format's own library, or skips the test without it."""

from contextlib import closing

import numpy as np
import pytest
from numpy.lib.recfunctions import unstructured_to_structured

CLOUD = "sensor_msgs/msg/PointCloud2"
NAMES = ("x", "y", "z", "intensity")
START = 1_700_000_000


def named(points, names=NAMES):
    return unstructured_to_structured(points, names=names)


def write_pcd(path, points, encoding="binary", names=NAMES):
    pypcd4 = pytest.importorskip("pypcd4")
    cloud = pypcd4.PointCloud.from_points(points, names, [points.dtype] * len(names))
    cloud.save(path, pypcd4.Encoding(encoding))


def write_ply(path, points, **options):
    plyfile = pytest.importorskip("plyfile")
    plyfile.PlyData([plyfile.PlyElement.describe(named(points), "vertex")], **options).write(path)


def write_las(path, points):
    """To the millimetre, with reflectance from 0 to 65535."""
    laspy = pytest.importorskip("laspy")
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.scales, header.offsets = np.full(3, 0.001), points[0, :3].round().astype(float)
    cloud = laspy.LasData(header)
    cloud.x, cloud.y, cloud.z = points[:, :3].astype(float).T
    cloud.intensity = (points[:, 3] * 65535).round()
    cloud.write(path)


def write_csv(path, points):
    np.savetxt(path, points, "%.9g", ",", header=",".join(NAMES), comments="")


# Those that give back the very same float32 values.
EXACT = {
    "a.bin": lambda path, points: points.tofile(path),
    "a.pcd.bin": lambda path, points: np.c_[points, points[:, 0] // 9].tofile(path),
    "a.npy": np.save,
    "named.npy": lambda path, points: np.save(path, named(points)),
    "binary.pcd": write_pcd,
    "ascii.pcd": lambda path, points: write_pcd(path, points, "ascii"),
    "compressed.pcd": lambda path, points: write_pcd(path, points, "binary_compressed"),
    "binary.ply": write_ply,
    "big.ply": lambda path, points: write_ply(path, points, byte_order=">"),
    "ascii.ply": lambda path, points: write_ply(path, points, text=True),
    "a.csv": write_csv,
    "a.txt": np.savetxt,
}


def cloud_bytes(store, points, index, ros1, order="<"):
    """Two rows, with padding and a ring field in each point, and padding after each row."""
    fields = {"x": 0, "y": 4, "z": 8, "intensity": 16}
    layout = {name: (order + "f4", offset) for name, offset in fields.items()}
    rows = np.zeros((2, len(points) // 2), np.dtype({**layout, "ring": (order + "u2", 22)}))
    for name, column in zip(NAMES, points.T, strict=True):
        rows[name] = column.reshape(2, -1)
    data = np.hstack([rows.view(np.uint8), np.full((2, 8), 255, np.uint8)])
    types = store.types
    field, time = types["sensor_msgs/msg/PointField"], types["builtin_interfaces/msg/Time"]
    header = types["std_msgs/msg/Header"](*[index] * ros1, time(START + index, 250_000_000), "top")
    described = [*(field(name, at, 7, 1) for name, at in fields.items()), field("ring", 22, 4, 1)]
    message = types[CLOUD](
        header, *rows.shape, described, order == ">", 24, data.shape[1], data.ravel(), False
    )
    return bytes((store.serialize_ros1 if ros1 else store.serialize_cdr)(message, CLOUD))


def write_recording(folder, kind, scans, topics=("/points",), order="<"):
    """kind: ros1.bag, ros1.mcap, ros2.db3, ros2.mcap, or ros2 for a compressed bag's folder."""
    pytest.importorskip("rosbags")
    from rosbags import rosbag1, rosbag2
    from rosbags.typesys import Stores, get_typestore

    ros1, path = kind.startswith("ros1"), folder / kind
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    messages = (
        (topic, index, cloud_bytes(store, points, index, ros1, order))
        for index, points in enumerate(scans)
        for topic in topics
    )
    if kind == "ros1.mcap":
        _write_ros1_mcap(path, store, topics, messages)
        return path
    if ros1:
        writer = rosbag1.Writer(path)
    else:
        storage = rosbag2.StoragePlugin["MCAP" if kind.endswith("mcap") else "SQLITE3"]
        writer = rosbag2.Writer(folder / "ros2", version=9, storage_plugin=storage)
    if kind == "ros2":
        writer.set_compression(rosbag2.CompressionMode.MESSAGE, rosbag2.CompressionFormat.ZSTD)
    writer.open()
    with closing(writer):
        links = {topic: writer.add_connection(topic, CLOUD, typestore=store) for topic in topics}
        for topic, index, raw in messages:
            writer.write(links[topic], index + 1, raw)
    return path if path.exists() else folder / "ros2" / kind


def _write_ros1_mcap(path, store, topics, messages):
    mcap = pytest.importorskip("mcap.writer")
    with path.open("wb") as file:
        writer = mcap.Writer(file, use_chunking=False)  # and so without an index
        writer.start("ros1")
        definition = store.generate_msgdef(CLOUD)[0].encode()
        schema = writer.register_schema("sensor_msgs/PointCloud2", "ros1msg", definition)
        channels = {topic: writer.register_channel(topic, "ros1", schema) for topic in topics}
        for topic, index, raw in messages:
            writer.add_message(channels[topic], index + 1, raw, index + 1)
        writer.finish()


def as_seen_by(sensor, points):
    """The scan that this sensor would give, worked out without the code under test."""
    x, y, z, reflectance = points.astype(float).T
    z = z + (0 if sensor.height is None else 1.73 - sensor.height)

    def undo(a, b, degrees):
        turned = (a + 1j * b) * np.exp(-1j * np.radians(degrees or 0))
        return turned.real, turned.imag

    x, y = undo(x, y, sensor.yaw)
    z, x = undo(z, x, sensor.pitch)
    y, z = undo(y, z, sensor.roll)
    scale = {None: 1, "cm": 100, "mm": 1000}[sensor.units]
    xyz = np.c_[x, y, z] * scale + (sensor.origin or 0)
    return np.c_[xyz, reflectance * (sensor.reflectance_max or 1)]
