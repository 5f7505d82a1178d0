# A model with a standard-library Literal field must be definable.
# Reported at https://github.com/pydantic/pydantic/issues/5821
import typing

import pydantic

Job = pydantic.create_model("Job", mode=(typing.Literal["train", "eval"], ...))
assert Job(mode="eval").mode == "eval"
