"""The base class of the library's pydantic models."""

from pydantic import BaseModel, ConfigDict


class DeferredModel(BaseModel):
    # Building every validator at import would slow each command, which uses only a few of them.
    model_config = ConfigDict(defer_build=True)
