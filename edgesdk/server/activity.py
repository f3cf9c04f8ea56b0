"""Where every verdict goes: to the metrics, the page, the kept frames and the server's health."""

import logging
import time
from collections.abc import Callable
from typing import Any

from edgesdk.errors import EdgeSDKError
from edgesdk.server.health import Misses, Problem, problems_of, status_of
from edgesdk.server.metrics import Metrics
from edgesdk.server.models import Models
from edgesdk.server.tiles import Tiles
from edgesdk.server.verdicts import Verdict
from edgesdk.writers import Keeper

logger = logging.getLogger(__name__)


class Activity:
    """The empty name stands for the server as a whole, and for requests that name none of its models."""

    def __init__(self, models: Models, keeper: Keeper | None) -> None:
        self.models, self.metrics, self.tiles = models, Metrics(models, keeper), Tiles(len(models))
        self._keeper, self._started = keeper, time.time()
        self._misses = {name: Misses() for name in (*models, "")}
        self._last_inspected: dict[str, float] = {}
        self.checks: dict[str, dict[str, Callable[[], Problem | None]]] = {
            name: {"frames": misses.problem} for name, misses in self._misses.items()
        }
        """By model and topic."""
        for name, model in models.items():
            self.checks[name]["reload"] = model.problem
        if keeper:
            self.checks[""]["keep"] = lambda: Problem(message) if (message := keeper.problem) else None

    def record(self, verdict: Verdict) -> None:
        name, outcome = verdict.model_name, verdict.outcome
        if isinstance(outcome, Exception):
            if not isinstance(outcome, EdgeSDKError):
                logger.error("A frame was not inspected.", exc_info=outcome)
            self._misses[name].add(str(outcome))
        else:
            self._last_inspected[name] = time.monotonic()
            self._misses[name].end_run()
            self._misses[""].end_run()
        self.metrics.count(verdict)
        self.tiles.add(verdict)
        if self._keeper:
            first_row = verdict.rows.first_row if verdict.rows else None
            self._keeper.add(verdict.frame, outcome, verdict.part, name, first_row=first_row)

    def record_dropped(self, model: str, count: int, is_start: bool) -> None:
        self.metrics.dropped.labels(model).inc(count)
        if not is_start:  # what a camera sent while it was being connected is only counted
            self._misses[model].add("They were dropped: the camera was away, or it is faster than the model.", count)

    def health(self, more: dict[str, dict[str, Any]] | None = None) -> dict[str, Any]:
        """`more` has further facts for each model. Those of a server's only model also stand at the top."""
        problems = {name: problems_of(checks) for name, checks in self.checks.items()}
        models = {}
        for name, model in self.models.items():
            last = self._last_inspected.get(name)
            idle = None if last is None else round(time.monotonic() - last, 1)
            status = status_of(problems[name].values())
            models[name] = {"status": status, **model.facts(), "idle_seconds": idle, **(more[name] if more else {})}
        only = next(iter(models.values())) if len(models) == 1 else {}
        named = {
            f"{name}/{topic}" if name and not only else topic: problem
            for name, topics in problems.items()
            for topic, problem in topics.items()
        }
        messages = {topic: problem.message for topic, problem in named.items()}
        return {**only, "status": status_of(named.values()), "problems": messages, "models": models}

    def for_page(self, pictures_after: int | None) -> dict[str, Any]:
        tiles = self.tiles.newest_first()
        if pictures_after is not None:
            last = [tile.whole() if tile.number > pictures_after else tile.summary() for tile in tiles]
            return {"started": self._started, "last": last}
        counts = self.metrics.for_page()
        return {**self.health(counts), "strays": counts[""]["refusals"], "last": [tile.summary() for tile in tiles]}
