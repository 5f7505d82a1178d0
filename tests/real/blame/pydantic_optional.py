"""An optional field that is left out."""

import pydantic


class User(pydantic.BaseModel):
    name: str | None


User()
