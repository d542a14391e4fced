"""Extraction settings and the retry schedule. Each alias is the key that model versions store."""

from typing import Literal

from pydantic import ConfigDict, Field

from faceline.base_model import DeferredModel


class _FrozenModel(DeferredModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True, populate_by_name=True
    )


class ColorThresholds(_FrozenModel):
    min_i_fraction: float = Field(0.45, gt=0, alias="skin_i")
    """Minimum I component of skin, as a fraction of the I histogram's peak."""
    hue_tolerance_degrees: float = Field(18, gt=0, alias="skin_hue")
    """Maximum difference between the hue of skin and the hue histogram's peak."""
    min_lip_q_contrast: float | None = Field(2.5, gt=0, alias="lip_q")
    """Minimum excess of Q over its local mean in lips, of 255. None computes the skin mask only."""
    subsampling: Literal[2, 4] = 2
    """The working image is downscaled by this factor for segmentation."""


class AttemptConfig(_FrozenModel):
    """The parameters of one attempt in the retry schedule."""

    name: str
    color: ColorThresholds | None = Field(None, alias="colour")
    """None disables color segmentation."""
    min_blob_contrast: float | None = Field(None, gt=0, lt=1, alias="spot_contrast")
    """Minimum center-surround contrast of a dark blob. None disables blob detection."""
    min_non_skin_contrast: float | None = Field(None, gt=0, lt=1, alias="non_skin_contrast")
    """Minimum contrast of a blob outside the skin mask. None, as stored by release 0.1, keeps all blobs."""
    blur_sigma: float = Field(0, ge=0, le=8, alias="blur")
    """Gaussian blur of the working image, in pixels, which suppresses halftone dots and grain."""
    rotations: tuple[Literal[0, 90, 180, 270], ...] = Field((0,), min_length=1, alias="turns")
    """Clockwise face rotations to search, in degrees."""
    cascade_margin: float = Field(0.5, ge=0, alias="slack")
    """Subtracted from the cascade's rejection thresholds."""
    min_logit: float = Field(2, alias="least_score")
    """Minimum classifier output of an accepted face."""


_NARROW_SKIN = ColorThresholds(min_i_fraction=0.65, hue_tolerance_degrees=10, min_lip_q_contrast=1.5)
_PALE_SKIN = ColorThresholds(min_i_fraction=0.3, hue_tolerance_degrees=10)
_SKIN_MASK_ONLY = ColorThresholds(min_lip_q_contrast=None, subsampling=4)
_DEFAULT_SCHEDULE = (
    AttemptConfig(
        name="colour and luminance", color=_SKIN_MASK_ONLY, min_blob_contrast=0.05, min_non_skin_contrast=0.15
    ),
    AttemptConfig(
        name="other thresholds",
        color=_NARROW_SKIN,
        min_blob_contrast=0.02,
        min_non_skin_contrast=0.05,
        cascade_margin=2,
    ),
    AttemptConfig(name="luminance only", min_blob_contrast=0.02, blur_sigma=1.5, cascade_margin=1),
    AttemptConfig(
        name="quarter turns",
        color=_SKIN_MASK_ONLY,
        min_blob_contrast=0.05,
        min_non_skin_contrast=0.15,
        rotations=(90, 180, 270),
        min_logit=3.5,
    ),
)


class ExtractionSettings(_FrozenModel):
    retry_schedule: tuple[AttemptConfig, ...] = Field(_DEFAULT_SCHEDULE, min_length=1, alias="ladder")
    short_side_pixels: int = Field(240, ge=64, le=1024, alias="working_side")
    """Shorter side of the working image. A larger value detects smaller faces."""
    use_refinement: bool = Field(True, alias="refine")
    """Run the cascade, the regressors and the classifier. If False, the subspace test alone selects."""
    subspace_descriptor: Literal["gradients", "grey"] = Field("gradients", alias="subspaces")
    max_distance_ratio: float | None = Field(0.98, gt=0, le=1, alias="most_ratio")
    """Bound on the class 1 distance over the nearest other class's: 1 in the paper. None disables it."""


PAPER_SETTINGS = ExtractionSettings(
    retry_schedule=(
        AttemptConfig(name="first thresholds", color=ColorThresholds()),
        AttemptConfig(name="narrower skin", color=_NARROW_SKIN),
        AttemptConfig(name="paler skin", color=_PALE_SKIN),
    ),
    use_refinement=False,
    subspace_descriptor="grey",
    max_distance_ratio=1,
)
"""The paper's method, with nothing from `refinement`."""
