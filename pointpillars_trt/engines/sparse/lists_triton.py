"""Which sites of each layer a frame reaches, on a GPU, from one bitmap of its pillars.

Capitals are constants, and the other arguments are int64: addresses, mostly.
"""

import triton
import triton.language as tl


@triton.jit
def array(address: tl.tensor, KIND: tl.constexpr) -> tl.tensor:
    return tl.multiple_of(tl.cast(address, tl.int64).to(tl.pointer_type(KIND)), 16)


@triton.jit
def follow(OVERLAP: tl.constexpr) -> None:
    """Wait for the kernel ahead, then let the next one start. So while a kernel runs up to its
    wait, only the one just ahead of it may still be at work."""
    if OVERLAP:
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()


@triton.jit
def clear(words: tl.tensor, BLOCK: tl.constexpr, OVERLAP: tl.constexpr) -> None:
    follow(OVERLAP)
    tl.store(array(words, tl.int32) + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 0)


@triton.jit
def mark_pillars(
    cells: tl.tensor,
    counts: tl.tensor,
    bitmap: tl.tensor,
    ROOM: tl.constexpr,
    CANVAS: tl.constexpr,
    WORDS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Set a bit for each pillar in the bitmap, [frame, row, WORDS], which starts as zeros."""
    follow(OVERLAP)
    frame, pillar = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    cell = tl.load(array(cells, tl.int32) + frame * ROOM + pillar, pillar < ROOM, 0)
    there = pillar < tl.load(array(counts, tl.int32) + frame)
    y, x = cell // CANVAS[1], cell % CANVAS[1]
    words = array(bitmap, tl.int32) + (frame * CANVAS[0] + y) * WORDS + x // 32
    tl.atomic_or(words, 1 << (x % 32), there, "relaxed")


@triton.jit
def list_sites(
    bitmap: tl.tensor,
    lines: tl.tensor,
    fields: tl.tensor,
    flags: tl.tensor,
    lists: tl.tensor,
    counts: tl.tensor,
    CANVAS: tl.constexpr,
    WORDS: tl.constexpr,
    WIDEST: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Flag and list the reached sites of all layers at once. A program takes one row of sites.

    lines: a `Line` for each program. Rows join their list in any order, which changes no sum.
    """
    frame, line = tl.program_id(1), array(lines, tl.int32) + 8 * tl.program_id(0)
    top, bottom, first_field = tl.load(line), tl.load(line + 1), tl.load(line + 2)
    width, first_site, sites = tl.load(line + 3), tl.load(line + 4), tl.load(line + 5)
    start, step = tl.load(line + 6), tl.load(line + 7)
    x = tl.arange(0, WIDEST)
    field = array(fields, tl.int32) + 2 * (first_field + x)
    left, right = tl.load(field, x < width, 0), tl.load(field + 1, x < width, 1)
    follow(OVERLAP)

    ROWS: tl.constexpr = 64 if CANVAS[0] > 64 else 4
    rows = tl.zeros((ROWS, WORDS), tl.int32)
    for first in range(top, bottom, ROWS):
        row = first + tl.arange(0, ROWS)[:, None]
        at = (frame * CANVAS[0] + row) * WORDS + tl.arange(0, WORDS)[None, :]
        rows |= tl.load(array(bitmap, tl.int32) + at, row < bottom, 0)
    words = tl.reduce_or(rows, 0)
    columns = tl.reshape((words[:, None] >> tl.arange(0, 32)[None, :]) & 1, (32 * WORDS,))
    up_to = tl.cumsum(columns, 0)

    reached = (tl.gather(up_to, right - 1, 0) > tl.gather(up_to - columns, left, 0)) & (x < width)
    site, ones = frame * sites + first_site + x, reached.to(tl.int32)
    tl.store(array(flags, tl.int8) + start + site, ones.to(tl.int8), x < width)
    place = tl.atomic_add(array(counts, tl.int32) + step, tl.sum(ones, 0), sem="relaxed")
    tl.store(array(lists, tl.int32) + start + place + tl.cumsum(ones, 0) - 1, site, reached)
