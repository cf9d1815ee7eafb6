"""The sparse backend's layers on a GPU, in FP16 with FP32 sums.

A map is [frame, row, column, pitch], and only the sites that a frame reaches are written. Whoever
reads another site reads the map's empty twin instead, so nothing of an earlier frame is ever seen.

Capitals are constants, and the other arguments are int64. Those that belong together are tuples:
  source   the addresses of a map, its empty twin, and its sites' flags
  FORM     its rows, columns and pitch; a site's rows and columns; and for the canvas, whose flags
           are a bitmap and whose twin is zeros, the words in a row
  listed   the addresses of a layer's list of sites, of their count, and of its `alike` table
  SITES    the rows and columns of a layer's sites, and the side of one
  HINTS    how the map, and how the weights, are loaded (".ca" is through the L1 cache)
  WINDOW   its size, strides and padding, each for rows and then columns
"""

import triton
import triton.language as tl

from pointpillars_trt.engines.sparse.lists_triton import array, follow


@triton.jit
def encode(
    rows: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    SINGLE: tl.constexpr,
    RELU: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """One layer of a point-wise encoder. SINGLE: its rows are in FP32."""
    row = tl.program_id(0).to(tl.int64) * BLOCK[0] + tl.arange(0, BLOCK[0])[:, None]
    n, k = tl.arange(0, BLOCK[1])[None, :], tl.arange(0, BLOCK[2])
    weights = tl.load(array(weight, tl.float16) + n * BLOCK[2] + k[:, None])
    biases = tl.load(array(bias, tl.float32) + n)
    follow(OVERLAP)
    values = array(rows, tl.float32 if SINGLE else tl.float16) + row * INPUTS + k[None, :]
    values = tl.load(values, (row < count) & (k < INPUTS)[None, :], 0).to(tl.float16)
    total = _finished(tl.dot(values, weights) + biases, RELU)
    tl.store(array(out, tl.float16) + row * OUTPUTS + n, total, (row < count) & (n < OUTPUTS))


@triton.jit
def _finished(total: tl.tensor, RELU: tl.constexpr) -> tl.tensor:
    if RELU:
        total = tl.maximum(total, 0.0, tl.PropagateNan.ALL)
    return total.to(tl.float16)


@triton.jit
def _place(site: tl.tensor, alike: tl.tensor, SITES: tl.constexpr) -> tl.tuple:
    """A site's frame, row and column, then the first row and column that equal those on an empty
    canvas. Twins are read there, where they stay in the cache."""
    frame, y, x = site // (SITES[0] * SITES[1]), site // SITES[1] % SITES[0], site % SITES[1]
    table = array(alike, tl.int32)
    return frame, y, x, tl.load(table + y), tl.load(table + SITES[0] + x)


@triton.jit
def _count(listed: tl.tuple) -> tl.tensor:
    return tl.load(tl.cast(listed[1], tl.int64).to(tl.pointer_type(tl.int32)))


@triton.jit
def _is_reached(
    flags: tl.tensor,
    frame: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    inside: tl.tensor,
    FORM: tl.constexpr,
) -> tl.tensor:
    if FORM[5]:
        word = array(flags, tl.int32) + (frame * FORM[0] + y) * FORM[5] + (x >> 5)
        flag = tl.load(word, inside, 0) >> (x & 31) & 1
    else:
        line = frame * ((FORM[0] + FORM[3] - 1) // FORM[3]) + y // FORM[3]
        site = line * ((FORM[1] + FORM[4] - 1) // FORM[4]) + x // FORM[4]
        flag = tl.load(array(flags, tl.int8) + site, inside, 0).to(tl.int32)
    return flag


@triton.jit
def _add_source(
    total: tl.tensor,
    source: tl.tuple,
    weights: tl.tensor,
    columns: tl.tensor,
    place: tl.tuple,
    FORM: tl.constexpr,
    WINDOW: tl.constexpr,
    DEPTH: tl.constexpr,
    HINTS: tl.constexpr,
    WAITS: tl.constexpr,
) -> tl.tensor:
    """Add one source's part of the product, DEPTH values of its window at a time.

    weights: [output, tap and channel]. columns: the outputs that are wanted.
    The flags are read first, as a bit for each tap, so that the loop's loads wait for no other.
    """
    frame, y, x, empty_y, empty_x = place
    ACROSS: tl.constexpr = WINDOW[0][1]
    TAPS: tl.constexpr = WINDOW[0][0] * ACROSS
    top, left = y * WINDOW[1][0] - WINDOW[2][0], x * WINDOW[1][1] - WINDOW[2][1]
    tap = tl.arange(0, 1 if TAPS == 1 else 4 if TAPS <= 4 else 16 if TAPS <= 16 else 32)[None, :]
    row, column = top[:, None] + tap // ACROSS, left[:, None] + tap % ACROSS
    within = (tap < TAPS) & (row >= 0) & (row < FORM[0]) & (column >= 0) & (column < FORM[1])
    reached = tl.sum(_is_reached(source[2], frame[:, None], row, column, within, FORM) << tap, 1)
    wanted = reached if FORM[5] else tl.sum(within.to(tl.int32) << tap, 1)

    own = array(source[0], tl.float16) + ((frame * FORM[0] + top) * FORM[1] + left) * FORM[2]
    top, left = empty_y * WINDOW[1][0] - WINDOW[2][0], empty_x * WINDOW[1][1] - WINDOW[2][1]
    empty = array(source[1], tl.float16) + (top * FORM[1] + left) * FORM[2]
    TURNS: tl.constexpr = (TAPS * FORM[2] + DEPTH - 1) // DEPTH
    k = tl.arange(0, DEPTH)
    factors = array(weights, tl.float16) + columns[None, :] * (TURNS * DEPTH) + k[:, None]
    follow(WAITS)
    for turn in range(TURNS):
        first = turn * DEPTH
        if HINTS[0] == ".ca" and FORM[2] % DEPTH == 0:  # taps overlap, so take them in a row
            first = turn % TAPS * FORM[2] + turn // TAPS * DEPTH
        at = first + k[None, :]
        bit = 1 << tl.minimum(at // FORM[2], TAPS)
        offset = at + at // (ACROSS * FORM[2]) * ((FORM[1] - ACROSS) * FORM[2])
        cells = own[:, None]
        if not FORM[5]:
            cells = tl.where((reached[:, None] & bit) != 0, cells, empty[:, None])
        cells, there = cells + offset, (wanted[:, None] & bit) != 0
        if FORM[2] % 8 == 0:  # Triton loses sight of this, and would load halves singly
            cells = tl.max_contiguous(tl.multiple_of(cells, (16, 16)), (1, 8))
            there = tl.max_constancy(there, (1, 8))
        values = tl.load(cells, there, 0, cache_modifier=HINTS[0])
        total = tl.dot(values, tl.load(factors + first, cache_modifier=HINTS[1]), total)
    return total


@triton.jit
def _cell(place: tl.tuple, part: tl.tensor, SITES: tl.constexpr) -> tl.tensor:
    """[sites, 1]: where one of each site's cells is in its map."""
    row = (place[0] * SITES[0] + place[1]) * SITES[2] + part // SITES[2]
    return ((row * SITES[1] + place[2]) * SITES[2] + part % SITES[2])[:, None]


@triton.jit
def convolve(
    sources: tl.tuple,
    weights: tl.tuple,
    bias: tl.tensor,
    listed: tl.tuple,
    out: tl.tensor,
    FORMS: tl.constexpr,
    DEPTHS: tl.constexpr,
    WINDOW: tl.constexpr,
    SITES: tl.constexpr,
    PITCH: tl.constexpr,
    RELU: tl.constexpr,
    BLOCK: tl.constexpr,
    HINTS: tl.constexpr,
    FIRST: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """A matrix product whose rows are the listed sites. A tile is for one cell of each.

    FIRST: it follows the kernel that makes the lists.
    """
    if FIRST and OVERLAP:
        tl.extra.cuda.gdc_wait()
    ACROSS: tl.constexpr = (PITCH + BLOCK[1] - 1) // BLOCK[1]
    TILES: tl.constexpr = ACROSS * SITES[2] * SITES[2]
    tile, count = tl.program_id(0), _count(listed)
    # Even an empty list gets a tile, so that some program waits for the kernel ahead.
    if tile // TILES * BLOCK[0] < tl.maximum(count, 1):
        m = tile // TILES * BLOCK[0] + tl.arange(0, BLOCK[0])
        n = tile % ACROSS * BLOCK[1] + tl.arange(0, BLOCK[1])
        part = tile % TILES // ACROSS
        place = _place(tl.load(array(listed[0], tl.int32) + m, m < count, 0), listed[2], SITES)
        total = tl.zeros((BLOCK[0], BLOCK[1]), tl.float32)
        total += tl.load(array(bias, tl.float32) + n)[None, :]
        columns = part * (ACROSS * BLOCK[1]) + n
        for at in tl.static_range(len(FORMS)):
            total = _add_source(
                total,
                sources[at],
                weights[at],
                columns,
                place,
                FORMS[at],
                WINDOW,
                DEPTHS[at],
                HINTS,
                OVERLAP,
            )
        cells = array(out, tl.float16) + _cell(place, part, SITES) * PITCH + n[None, :]
        tl.store(cells, _finished(total, RELU), (m < count)[:, None] & (n < PITCH)[None, :])


@triton.jit
def _neck(
    neck: tl.tuple,
    place: tl.tuple,
    part: tl.tensor,
    SIDE: tl.constexpr,
    NECK: tl.constexpr,
    HINTS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> tl.tensor:
    """A neck's result at one cell of each of the head's sites.

    neck: its source, weights and bias. NECK: its source's form, its window and depth, the side of
    its own sites, its width, whether it has a ReLU, and whether its source is the last to be made.
    """
    frame, y, x, empty_y, empty_x = place
    WITHIN: tl.constexpr = SIDE // NECK[3]
    down, across = part // SIDE // NECK[3], part % SIDE // NECK[3]
    y, empty_y = y * WITHIN + down, empty_y * WITHIN + down
    x, empty_x = x * WITHIN + across, empty_x * WITHIN + across
    n = tl.arange(0, NECK[4])
    columns = (part // SIDE % NECK[3] * NECK[3] + part % NECK[3]) * NECK[4] + n
    total = tl.zeros((y.shape[0], NECK[4]), tl.float32)
    total += tl.load(array(neck[2], tl.float32) + n)[None, :]
    total = _add_source(
        total,
        neck[0],
        neck[1],
        columns,
        (frame, y, x, empty_y, empty_x),
        NECK[0],
        NECK[1],
        NECK[2],
        HINTS,
        OVERLAP and NECK[6],
    )
    return _finished(total, NECK[5])


@triton.jit
def finish(
    necks: tl.tuple,
    weights: tl.tuple,
    bias: tl.tensor,
    listed: tl.tuple,
    twin: tl.tuple,
    out: tl.tensor,
    NECKS: tl.constexpr,
    SITES: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
    HINTS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """The necks and a 1x1 head, with the necks' results never leaving the registers.

    It writes every cell of `out`. A program copies the unreached sites of its own stretch of the
    map from the twin, and computes its own stretch of the list.
    twin: the head's empty twin, its flags, and the number of its sites in the batch.
    BLOCK: sites, then two widths that make up the head's. A block's side must be a power of two.
    """
    PARTS: tl.constexpr = SITES[2] * SITES[2]
    first, part = tl.program_id(0) // PARTS * BLOCK[0], tl.program_id(0) % PARTS
    m, count = first + tl.arange(0, BLOCK[0]), _count(listed)
    wide, narrow = tl.arange(0, BLOCK[1])[None, :], BLOCK[1] + tl.arange(0, BLOCK[2])[None, :]
    SPLIT: tl.constexpr = BLOCK[1] < CHANNELS
    head = array(out, tl.float16)

    unreached = (tl.load(array(twin[1], tl.int8) + m, m < twin[2], 1) == 0)[:, None]
    spot = _place(m, listed[2], SITES)
    alike = _cell((0, spot[3], spot[4]), part, SITES)
    copied = array(twin[0], tl.float16) + alike * CHANNELS
    cells = head + _cell(spot, part, SITES) * CHANNELS
    there = unreached & (wide < CHANNELS)
    tl.store(cells + wide, tl.load(copied + wide, there), there)
    if SPLIT:
        rest = unreached & (narrow < CHANNELS)
        tl.store(cells + narrow, tl.load(copied + narrow, rest), rest)

    if first < tl.maximum(count, 1):
        place = _place(tl.load(array(listed[0], tl.int32) + m, m < count, 0), listed[2], SITES)
        biases = array(bias, tl.float32)
        left = tl.zeros((BLOCK[0], BLOCK[1]), tl.float32) + tl.load(biases + wide)
        right = tl.zeros((BLOCK[0], BLOCK[2]), tl.float32) + tl.load(biases + narrow)
        for at in tl.static_range(len(NECKS)):
            values = _neck(necks[at], place, part, SITES[2], NECKS[at], HINTS, OVERLAP)
            factors = array(weights[at], tl.float16) + tl.arange(0, NECKS[at][4])[:, None]
            left = tl.dot(values, tl.load(factors + wide * NECKS[at][4]), left)
            if SPLIT:
                right = tl.dot(values, tl.load(factors + narrow * NECKS[at][4]), right)
        results, kept = head + _cell(place, part, SITES) * CHANNELS, (m < count)[:, None]
        tl.store(results + wide, left.to(tl.float16), kept & (wide < CHANNELS))
        if SPLIT:
            tl.store(results + narrow, right.to(tl.float16), kept & (narrow < CHANNELS))


@triton.jit
def gather(
    source: tl.tuple,
    out: tl.tensor,
    FORM: tl.constexpr,
    CHANNELS: tl.constexpr,
    START: tl.constexpr,
    PITCH: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Write every cell of a map into `out`, [frame, cell, PITCH], from the channel START."""
    CELLS: tl.constexpr = FORM[0] * FORM[1]
    frame, cell = tl.program_id(1), tl.program_id(0) * BLOCK[0] + tl.arange(0, BLOCK[0])[:, None]
    channel = tl.arange(0, BLOCK[1])[None, :]
    reached = (
        _is_reached(source[2], frame, cell // FORM[1], cell % FORM[1], cell < CELLS, FORM) != 0
    )
    at, wanted = cell * FORM[2] + channel, (cell < CELLS) & (channel < CHANNELS)
    empty = tl.load(array(source[1], tl.float16) + at, wanted & ~reached, 0)
    follow(OVERLAP)
    own = tl.load(array(source[0], tl.float16) + frame * CELLS * FORM[2] + at, wanted & reached, 0)
    cells = array(out, tl.float16) + (frame * CELLS + cell) * PITCH + START + channel
    tl.store(cells, tl.where(reached, own, empty), wanted)
