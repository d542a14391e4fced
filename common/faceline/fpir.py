"""The false positive identification rate (FPIR): the fraction of impostor faces that get a name."""

from faceline.errors import InvalidInputError

DEFAULT_FPIR = 0.01
MIN_FPIR = 1e-5
MAX_FPIR = 0.5


def validate_fpir(fpir: float) -> None:
    if not MIN_FPIR <= fpir <= MAX_FPIR:
        raise InvalidInputError(
            f"strangers, the false positive identification rate, must be between {MIN_FPIR:g} and "
            f"{MAX_FPIR:g} (0.01 is 1%), got {fpir:g}."
        )
