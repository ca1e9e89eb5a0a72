"""What every mapping of matrix.yaml has in common."""

from pydantic import BaseModel, ConfigDict


class Entry(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, alias_generator=lambda name: name.replace("_", "-")
    )


def keys_of(model: type[Entry]) -> list[str]:
    return [name.replace("_", "-") for name in model.model_fields]
