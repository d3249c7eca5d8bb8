"""What a request may say about a campaign. The names and their checks are those of `fallow run`."""

import json
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

Duration = Annotated[str | None, Field(examples=["10m"])]
Cell = str | int | float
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
    refresh_env: bool | None = None
    setup: Annotated[str | None, Field(description="Commands, and never a file's name.")] = None
    shell: str | None = None
    protect: Annotated[str | None, Field(description="A folder on the file server, or empty for none.")] = None
    controller: Annotated[str | None, Field(pattern=r"^[a-z0-9_-]+$", description="A name, and never a file.")] = None
    controller_parameters: dict[str, Cell | bool] | None = None

    @field_validator("setup")
    @classmethod
    def _as_commands(cls, text: str | None) -> str | None:
        """`--setup` would read a file of that name."""
        return text and f"{text}\n"


class Submission(Changes):
    """The tasks come as `values`, `range` or `product`. They get the server's environment and, by default, folder."""

    command: Annotated[str | None, Field(examples=["echo {}"])] = None
    name: str | None = None
    values: list[Cell] | list[dict[str, Cell]] | None = None
    range: Annotated[str | None, Field(examples=["1-10"])] = None
    product: dict[str, list[Cell]] | None = None
    size: str | None = None
    folder: str | None = None
    stdout: str | None = None
    output: list[str] | None = None
    skip_existing: bool | None = None
