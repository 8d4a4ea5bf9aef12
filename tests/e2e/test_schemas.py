"""Whatever is written under a schema satisfies it. RELIGHT_SCHEMAS sets how many are tried."""

import datetime
import os
import random
from decimal import Decimal
from typing import Annotated, Literal

from harness import concurrently
from pydantic import UUID4, BaseModel, Field
from schemas import DECIMAL, is_valid, random_schema, write_under

COUNT = int(os.environ.get("RELIGHT_SCHEMAS", "60"))
REPLIES = 4


def test_replies_under_generated_schemas_are_valid(tiny):
    def try_schemas(first):
        outcomes = []
        for seed in range(first, COUNT, 4):
            schema = random_schema(random.Random(seed))
            outcomes.append((schema, write_under(tiny, schema, REPLIES, seed)))
        return outcomes

    written = 0
    for schema, outcome in (each for part in concurrently(try_schemas, range(4)) for each in part):
        if isinstance(outcome, str):
            assert "no value can be written" in outcome or "minProperties" in outcome, schema
            continue
        written += len(outcome)
        for text in outcome:
            assert is_valid(text, schema), (schema, text)
    assert written > COUNT * REPLIES / 2


class Bus(BaseModel, extra="forbid"):
    kind: Literal["bus"] = "bus"
    seats: int = Field(gt=0, le=2**63 - 1)


class Tram(BaseModel, extra="forbid"):
    kind: Literal["tram"] = "tram"
    days: set[Literal["mon", "sat", "sun"]] = Field(min_length=2)


class Ticket(BaseModel, extra="forbid"):
    id: UUID4
    price: Decimal = Field(json_schema_extra={"pattern": DECIMAL})  # As Pydantic 2.12 has it.
    share: float = Field(gt=0, lt=1)
    sold: datetime.datetime
    ride: Annotated[Bus | Tram, Field(discriminator="kind")]
    zones: dict[Literal["a", "b"], tuple[bool, int]]


def test_pydantic_reads_what_is_written_under_its_schema(tiny):
    texts = write_under(tiny, Ticket.model_json_schema(), count=12, max_tokens=400)
    assert {Ticket.model_validate_json(text).ride.kind for text in texts} == {"bus", "tram"}
