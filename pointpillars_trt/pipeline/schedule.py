"""Which runner takes which scans, so that several batches are in flight and results keep order."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from time import perf_counter

from pointpillars_trt.gpu.device import Device
from pointpillars_trt.gpu.stream import SETUP
from pointpillars_trt.pipeline.runner import Runner
from pointpillars_trt.pipeline.sources import Source
from pointpillars_trt.records import Detections

# The host fills one runner while two compute, each in the other's gaps. A fourth gains nothing.
IN_FLIGHT = 3
# A batch has the buffers of its largest scan for every frame, so larger scans run alone.
BATCHED_POINTS = 2**17 - 1


class Scheduler:
    """make_runner: for a batch size and a number of views. batches: the sizes to use."""

    def __init__(
        self,
        gpu: Device,
        make_runner: Callable[[int, int], Runner],
        batches: list[int],
        views: int,
        turn: AbstractContextManager,
    ) -> None:
        self._gpu, self._make_runner, self.batches, self._views = gpu, make_runner, batches, views
        self._idle: dict[tuple[int, int], list[Runner]] = defaultdict(list)
        self._in_flight = IN_FLIGHT if views == 1 else 2  # one scan's views fill the GPU
        self._turn = turn
        self.runners: list[Runner] = []

    def start(
        self, sources: Sequence[Source], points: int, started: float | None, alone: bool = False
    ) -> Runner:
        """The arguments are those of `Runner.submit`. The GPU must be current, as for `finish`."""
        runner = self._take(len(sources), self._views)
        try:
            runner.submit(sources, points, started, alone)
        except BaseException:
            self._abandon(runner)
            raise
        return runner

    def finish(self, runner: Runner) -> list[Detections]:
        try:
            found = runner.collect()
        except BaseException:
            self._abandon(runner)
            raise
        self._idle[runner.batch, runner.views].append(runner)
        return found

    def chunks(self, sources: list[Source]) -> Iterator[list[Source]]:
        """The largest batches that there are engines for, so that none runs empty frames."""
        while sources:
            fits = (n for n in self.batches if n <= len(sources))
            small = [n for n in fits if all(s.length <= BATCHED_POINTS for s in sources[:n])]
            size = max(small, default=1)
            yield sources[:size]
            sources = sources[size:]

    def overlapped(self, batches: Iterator[list[Source]], timed: bool) -> Iterator[Detections]:
        """Keep runners busy and results in order. An empty batch waits for all before it."""
        flying: deque[Runner] = deque()

        def land(leave: int) -> Iterator[Detections]:
            while len(flying) > leave:
                with self._gpu:
                    found = self.finish(flying.popleft())
                yield from found

        batch: list[Source] | None = []
        try:
            while batch is not None:
                try:
                    if batch := next(batches, None):
                        points = max(source.length for source in batch)
                        with self._turn, self._gpu:
                            started = perf_counter() if timed else None
                            flying.append(self.start(batch, points, started))
                except Exception:
                    yield from land(0)  # the scans before a bad one still get their boxes
                    raise
                # Timed batches run alone: those that share the GPU stretch each other's stages.
                yield from land(self._in_flight - 1 if batch and not timed else 0)
        finally:
            for runner in flying:  # the caller stopped early
                self._abandon(runner)

    @contextmanager
    def borrowed(self, views: int = 1) -> Iterator[Runner]:
        """A runner of one scan, to be driven stage by stage."""
        with self._turn, self._gpu:
            runner = self._take(1, views)
            self.runners.remove(runner)  # a stage that fails halfway leaves its buffers dirty
            yield runner
            self.runners.append(runner)
            self._idle[1, views].append(runner)

    def _take(self, batch: int, views: int) -> Runner:
        try:
            return self._idle[batch, views].pop()
        except IndexError:
            with SETUP:
                self.runners.append(runner := self._make_runner(batch, views))
            return runner

    def _abandon(self, runner: Runner) -> None:
        runner.stream.wait()  # its next user overwrites what its graph reads
        self._idle[runner.batch, runner.views].append(runner)
