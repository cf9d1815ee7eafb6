"""Ways in which an engine goes wrong, as functions of one scan's [M, 9] box rows."""

import numpy as np

from pointpillars_trt.drift.matching import Match, match_boxes
from pointpillars_trt.drift.tolerances import tolerances_for
from pointpillars_trt.drift.verdict import judge_boxes
from pointpillars_trt.pipeline.sides import Side

X, Y, Z, LENGTH, WIDTH, HEIGHT, YAW, SCORE, LABEL = range(9)
CLASSES = ("Car", "Pedestrian", "Cyclist")
CAR, PEDESTRIAN, CYCLIST = range(3)


def distance(rows):
    return np.hypot(rows[:, X], rows[:, Y])


def bearing(rows):
    return np.degrees(np.arctan2(rows[:, Y], rows[:, X]))


def every(rows):
    return np.ones(len(rows), bool)


def of_class(*labels):
    return lambda rows: np.isin(rows[:, LABEL], labels)


def one_in(count):
    """Chosen by the digits of x, so that it is the same boxes each time."""
    return lambda rows: (rows[:, X] * 1000).astype(int) % count == 0


def lose(which):
    return lambda rows: rows[~which(rows)]


def change(column, new, which=every):
    def damaged(rows):
        rows = rows.copy()
        rows[:, column] = np.where(which(rows), new(rows[:, column]), rows[:, column])
        return rows[rows[:, SCORE] >= 0.3]

    return damaged


def ghost(score, label=CAR):
    """One more box in each scan, off the road."""

    def damaged(rows):
        x = 5 + rows[:, X].sum() % 60
        return np.vstack([rows, np.float32([x, 37, -1, 3.9, 1.6, 1.5, 0, score, label])])

    return damaged


def repeat(which):
    return lambda rows: np.vstack([rows, rows[which(rows)]])


# Each with the words that its verdict must hold.
DAMAGE = {
    "no boxes": (lose(every), "are missed"),
    "cars only": (lose(of_class(PEDESTRIAN, CYCLIST)), "Pedestrian and Cyclist: "),
    "no cyclists": (lose(of_class(CYCLIST)), "Cyclist: "),
    "nothing far": (lose(lambda r: distance(r) > 50), "beyond 50 m: "),
    "nothing very far": (lose(lambda r: distance(r) > 60), "beyond 60 m: "),
    "nothing near": (lose(lambda r: distance(r) < 10), "within 10 m: "),
    "a ring lost": (lose(lambda r: abs(distance(r) - 25) < 5), "from 20 to 30 m: "),
    "the left lost": (lose(lambda r: r[:, Y] > 0), "on the left: "),
    "a sector lost": (lose(lambda r: bearing(r) < -30), "degrees right: "),
    "far pedestrians lost": (
        lose(lambda r: (r[:, LABEL] == PEDESTRIAN) & (distance(r) > 30)),
        "Pedestrian",
    ),
    "one in ten lost": (lose(one_in(10)), "are missed"),
    "a higher threshold": (lose(lambda r: r[:, SCORE] < 0.35), "boxes"),
    "sure ghosts": (ghost(0.9), "are extra"),
    "faint ghosts": (ghost(0.301), "are extra"),
    "ghost cyclists": (ghost(0.45, CYCLIST), "Cyclist: "),
    "duplicates": (repeat(one_in(10)), "are extra"),
    "pedestrians twice": (repeat(of_class(PEDESTRIAN)), "Pedestrian: "),
    "cyclists called pedestrians": (
        change(LABEL, lambda _: PEDESTRIAN, of_class(CYCLIST)),
        "Cyclist: ",
    ),
    "two classes exchanged": (
        change(LABEL, lambda label: 3 - label, of_class(PEDESTRIAN, CYCLIST)),
        "Pedestrian and Cyclist: ",
    ),
    "headings flipped": (change(YAW, lambda yaw: yaw + np.pi), "moved"),
    "cyclists flipped": (change(YAW, lambda yaw: yaw + np.pi, of_class(CYCLIST)), "Cyclist: "),
    "one in ten flipped": (change(YAW, lambda yaw: yaw + np.pi, one_in(10)), "moved"),
    "headings biased": (change(YAW, lambda yaw: yaw + 0.1), "boxes"),
    "a pillar ahead": (change(X, lambda x: x + 0.16), "boxes"),
    "lifted": (change(Z, lambda z: z + 0.15), "boxes"),
    "longer": (change(LENGTH, lambda length: length * 1.05), "boxes"),
    "pedestrians wider": (change(WIDTH, lambda w: w + 0.2, of_class(PEDESTRIAN)), "Pedestrian: "),
    "scores raised": (change(SCORE, lambda score: score + 0.1), "boxes"),
    "scores lowered": (change(SCORE, lambda score: score - 0.1), "boxes"),
}


def limits_of(precision, device="CPU"):
    return tolerances_for([Side(backend="any", precision=precision, library="any", device=device)])


def judge(scans, limits, damage=lambda rows: rows):
    """Each scan is the reference's boxes, the other side's, and the reference's candidates."""
    matches = (match_boxes(a, damage(b), candidates, 0.3, limits) for a, b, candidates in scans)
    return judge_boxes(Match.joined(matches), CLASSES, limits)


def assert_only_the_damaged_fail(scans, limits):
    intact = judge(scans, limits)
    assert (intact.fault, intact.doubt) == (None, None)
    for name, (damage, words) in DAMAGE.items():
        assert words in (judge(scans, limits, damage).fault or ""), name
