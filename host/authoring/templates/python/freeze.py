import json
from dataclasses import dataclass

from componentize_py_types import Err
from wit_world import exports
from wit_world.imports.types import Description, FreezeRequest, Stance, Verdict


@dataclass
class Settings:
    """The `Settings` in the host's config."""

    freeze_at_percent: float = 90


class Freeze(exports.Freeze):
    def judge(self, settings: str, request: FreezeRequest) -> list[Verdict]:
        limit = Settings(**json.loads(settings)).freeze_at_percent
        verdicts = []
        for index, indexer in enumerate(request.indexers):
            usage = indexer.usage_percent
            if usage is None:
                stance, reason = Stance.OPEN, "its disk usage is unknown"
            else:
                stance = Stance.FREEZE if usage >= limit else Stance.OPEN
                reason = f"{usage:.1f}% full"
            verdicts.append(Verdict(index, stance, reason))
        return verdicts


class About(exports.About):
    def describe(self) -> Description:
        return Description(
            name="{{name}}",
            version="0.1.0",
            summary="{{summary}}",
        )

    def validate(self, settings: str) -> None:
        try:
            limit = Settings(**json.loads(settings)).freeze_at_percent
        except TypeError as error:
            raise Err(str(error)) from error
        if type(limit) not in (int, float) or not 1 <= limit <= 100:
            raise Err("freeze_at_percent must be a number from 1 to 100")
