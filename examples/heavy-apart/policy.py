"""Keeps named heavy publishers off each other's indexers.

A request does not say who else an indexer holds. So each heavy publisher has a lane,
the indexers with one value of a label, and never leaves it, even in a handoff.
"""

import json
from collections import Counter
from dataclasses import dataclass, field

from componentize_py_types import Err
from wit_world import exports
from wit_world.imports.types import (
    Candidate,
    Choice,
    Description,
    PlacementRequest,
    Ranking,
)


@dataclass
class Settings:
    # The lane of each heavy publisher, by its peer ID.
    lanes: dict[str, str] = field(default_factory=dict)
    # The label that puts an indexer in a lane.
    label: str = "lane"
    # How many ordinary publishers a heavy one counts as.
    weight: int = 20

    def problem(self) -> str | None:
        if not isinstance(self.label, str):
            return "label must be a string"
        if type(self.weight) is not int or self.weight < 0:
            return "weight must be a whole number, from 0"
        if not isinstance(self.lanes, dict) or not all(
            isinstance(lane, str) for lane in self.lanes.values()
        ):
            return "lanes must map each publisher's ID to the name of a lane"
        for lane, count in Counter(self.lanes.values()).items():
            if count > 1:
                return f"{count} publishers share lane {lane}; give each its own"
        return None


class Placement(exports.Placement):
    def rank(self, settings: str, request: PlacementRequest) -> Ranking:
        config = Settings(**json.loads(settings))
        own_lane = config.lanes.get(request.publisher.id)
        busy_lanes = set(config.lanes.values())
        if own_lane is not None:
            print(f"a heavy publisher, confined to lane {own_lane}")

        def lane(candidate: Candidate) -> str | None:
            return dict(candidate.indexer.labels).get(config.label)

        accepted, refused = [], []
        for index, candidate in enumerate(request.candidates):
            if own_lane is not None and lane(candidate) != own_lane:
                refused.append(Choice(index, f"outside lane {own_lane}"))
                continue
            load = candidate.indexer.assignments
            reason = f"holds {load}"
            if own_lane is None and lane(candidate) in busy_lanes:
                load += config.weight
                reason += f", and counts {config.weight} more for its lane"
            accepted.append(((not candidate.has_data, load), Choice(index, reason)))
        accepted.sort(key=lambda pair: pair[0])
        return Ranking([choice for _, choice in accepted], refused)


class About(exports.About):
    def describe(self) -> Description:
        summary = "Keeps named heavy publishers off each other's indexers"
        return Description("heavy-apart", "0.1.0", summary)

    def validate(self, settings: str) -> None:
        try:
            problem = Settings(**json.loads(settings)).problem()
        except TypeError as error:
            problem = str(error)
        if problem:
            raise Err(problem)
