"""What a request may say about a campaign. The names and their checks are those of `fallow run`."""

import json
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Duration = Annotated[str | None, Field(examples=["10m"])]
Size = Annotated[str | None, Field(examples=["2GB"])]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="after")
    def _is_text(self) -> Self:
        """JSON can spell half a surrogate pair, which no command or file name can hold. That is a ValueError."""
        json.dumps(self.given(), ensure_ascii=False).encode()
        return self

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


class Priority(_Body):
    priority: Annotated[int, Field(ge=-100, le=100, description="Among your campaigns, higher goes first.")]


class Changes(_Body):
    """What is left out stays as it is."""

    cluster: list[str] | None = None
    fallback: str | None = None
    deadline: str | None = None
    cores: int | None = None
    gpus: int | None = None
    memory: Size = None
    max_memory: Size = None
    time: Duration = None
    expect: Duration = None
    retries: int | None = None
    slots: int | None = None
    priority: int | None = None
    weight: float | None = None
    max_core_hours: float | None = None
    max_output: Size = None
    checkpoint: str | None = None
    checkpoint_time: Duration = None
    env: dict[str, str] | None = None


class Submission(Changes):
    """The tasks come as `values` or as a `range`. They get the server's environment, and by default its folder."""

    command: Annotated[str | None, Field(examples=["echo {}"])] = None
    name: str | None = None
    values: list[str | int | float] | list[dict[str, str | int | float]] | None = None
    range: Annotated[str | None, Field(examples=["1-10"])] = None
    folder: str | None = None
    stdout: str | None = None
    output: list[str] | None = None
    skip_existing: bool | None = None
