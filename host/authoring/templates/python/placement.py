import json
from dataclasses import dataclass, field

from componentize_py_types import Err
from wit_world import exports
from wit_world.imports.types import Choice, Description, PlacementRequest, Ranking


@dataclass
class Settings:
    """The `Settings` in the host's config."""

    # The names of indexers that get no publishers.
    avoid: list[str] = field(default_factory=list)


class Placement(exports.Placement):
    def rank(self, settings: str, request: PlacementRequest) -> Ranking:
        avoid = Settings(**json.loads(settings)).avoid
        indexers = [candidate.indexer for candidate in request.candidates]
        ranking = Ranking(ranked=[], refused=[])
        for index, indexer in enumerate(indexers):
            if indexer.name in avoid:
                ranking.refused.append(Choice(index, "listed in avoid"))
            else:
                reason = f"publishers held: {indexer.assignments}"
                ranking.ranked.append(Choice(index, reason))
        ranking.ranked.sort(key=lambda choice: indexers[choice.candidate].assignments)
        return ranking


class About(exports.About):
    def describe(self) -> Description:
        return Description(
            name="{{name}}",
            version="0.1.0",
            summary="{{summary}}",
        )

    def validate(self, settings: str) -> None:
        try:
            avoid = Settings(**json.loads(settings)).avoid
        except TypeError as error:
            raise Err(str(error)) from error
        if not (isinstance(avoid, list) and all(isinstance(n, str) for n in avoid)):
            raise Err("avoid must be a list of indexer names")
