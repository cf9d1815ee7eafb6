"""What an import recognised and what it assumed, in words."""

from collections.abc import Iterable, Iterator

from pointpillars_trt.convert.importer import Imported


def summarise(imported: Imported) -> str:
    """An assumed line ends with the option that sets it."""
    recognised, assumed = [], []
    for key, label, value, option in _facts(imported):
        line = f"  {label:<16}{value}"
        if option is None or key in imported.stated:
            recognised.append(line)
        else:
            assumed.append(f"{line}  ({option})")
    title = f"Assumed, as in {imported.family.name} on KITTI; boxes are wrong if training differed:"
    return "\n".join(["Recognised:", *recognised, *([title, *assumed] if assumed else [])])


def _facts(imported: Imported) -> Iterator[tuple[str, str, str, str | None]]:
    model, settings = imported.model, imported.settings
    config, grid, encoder = model.config, model.config.grid, model.config.encoder
    layers = sum(node.op_type in ("Conv", "ConvTranspose") for node in model.rpn.graph.node)
    yield "", "source", imported.source, None
    yield "family", "family", imported.family.name, "--family"
    yield "", "encoder", f"{encoder.layout}, {model.channels} channels", None
    yield "", "point", ", ".join(encoder.features[: encoder.point_columns]), None
    yield "", "backbone", f"{layers} convolutions, {config.anchors.per_cell} anchors a cell", None
    yield "strides", "head stride", str(config.head.stride), "--strides"
    yield "classes", "classes", ", ".join(config.classes), "--classes"
    yield "range", "range", f"{_numbers(grid.range)} m", "--range"
    cells = f"{grid.shape[1]} x {grid.shape[0]} cells"
    yield "pillar_size", "pillar size", f"{_numbers(grid.pillar_size)} m, {cells}", "--pillar-size"
    yield "max_pillars", "pillars", f"at most {grid.max_pillars}", "--max-pillars"
    yield "max_points", "points", f"at most {grid.max_points} a pillar", "--max-points"
    yield "anchors", "anchors", "  ".join(map(_numbers, settings.anchors or ())), "--anchor"
    yield "max_reflectance", "reflectance", f"0 to {encoder.max_reflectance:g}", "--max-reflectance"
    yield "coordinates", "coordinates", settings.coordinates, "--coordinates"
    if encoder.first_centre:
        yield "", "pillar centres", f"the first at {_numbers(encoder.first_centre)}", None
    elif encoder.layout == "padded" and imported.family.name == "second":
        yield "", "pillar centres", "the true ones, as in training", "--autoware-offsets"


def _numbers(values: Iterable[float]) -> str:
    return ",".join(f"{value:g}" for value in values)
