"""The start of a JPEG XL codestream (ISO/IEC 18181-1), which imagecodecs does not expose."""

from typing import NamedTuple

from faceline.media.containers.base import Cicp

HEADER_BYTES = 4096
_ASPECT_RATIOS = {1: (1, 1), 2: (12, 10), 3: (4, 3), 4: (3, 2), 5: (16, 9), 6: (5, 4), 7: (2, 1)}
_ALPHA_CHANNEL, _SPOT_COLOR_CHANNEL, _CFA_CHANNEL = 0, 2, 5
_RGB, _GRAY, _CUSTOM = 0, 1, 2
_P3_PRIMARIES, _DISPLAY_P3_CODE_POINT = 11, 12


class JpegXlHeader(NamedTuple):
    stored_size: tuple[int, int]
    orientation: int = 1
    cicp: Cicp | None = None
    """None for sRGB, an ICC profile, custom chromaticities and a plain gamma curve."""
    has_profile: bool = False


class _BitReader:
    def __init__(self, data: bytes) -> None:
        self._bits = int.from_bytes(data, "little")

    def read_bits(self, count: int) -> int:
        self._bits, value = divmod(self._bits, 1 << count)
        return value

    def read_u32(self, *choices: tuple[int, int]) -> int:
        """Two bits select one of four pairs of an offset and a bit count."""
        offset, count = choices[self.read_bits(2)]
        return offset + self.read_bits(count)

    def read_enum(self) -> int:
        return self.read_u32((0, 0), (1, 0), (2, 4), (18, 6))


def parse_header(codestream: bytes) -> JpegXlHeader:
    if not codestream.startswith(b"\xff\x0a"):
        raise ValueError("the JPEG XL codestream is missing")
    reader = _BitReader(codestream[2:HEADER_BYTES])
    size, orientation = _read_size(reader), 1
    if reader.read_bits(1):  # All defaults.
        return JpegXlHeader(size)
    if reader.read_bits(1):
        orientation = reader.read_bits(3) + 1
        _skip_extra_fields(reader)
    _skip_bit_depth(reader)
    reader.read_bits(1)  # Whether 16-bit buffers suffice.
    for _ in range(reader.read_u32((0, 0), (1, 0), (2, 4), (1, 12))):
        _skip_extra_channel(reader)
    reader.read_bits(1)  # Whether it is coded in XYB.
    if reader.read_bits(1):  # sRGB.
        return JpegXlHeader(size, orientation)
    if reader.read_bits(1):
        return JpegXlHeader(size, orientation, has_profile=True)
    return JpegXlHeader(size, orientation, _read_cicp(reader))


def _read_size(reader: _BitReader) -> tuple[int, int]:
    is_small = reader.read_bits(1)

    def read_dimension() -> int:
        return (
            8 * (reader.read_bits(5) + 1) if is_small else reader.read_u32((1, 9), (1, 13), (1, 18), (1, 30))
        )

    height = read_dimension()
    ratio = _ASPECT_RATIOS.get(reader.read_bits(3))
    return height * ratio[0] // ratio[1] if ratio else read_dimension(), height


def _skip_extra_fields(reader: _BitReader) -> None:
    if reader.read_bits(1):  # An intrinsic size.
        _read_size(reader)
    if reader.read_bits(1):  # A preview's size.
        is_small = reader.read_bits(1)
        choices = (
            [(16, 0), (32, 0), (1, 5), (33, 9)] if is_small else [(1, 6), (65, 8), (321, 10), (1345, 12)]
        )
        reader.read_u32(*choices)
        if not reader.read_bits(3):
            reader.read_u32(*choices)
    if reader.read_bits(1):  # An animation's tick rate, loop count and time codes.
        reader.read_u32((100, 0), (1000, 0), (1, 10), (1, 30))
        reader.read_u32((1, 0), (1001, 0), (1, 8), (1, 10))
        reader.read_u32((0, 0), (0, 3), (0, 16), (0, 32))
        reader.read_bits(1)


def _skip_bit_depth(reader: _BitReader) -> None:
    is_float = reader.read_bits(1)
    reader.read_u32((0, 0), (0, 0), (0, 0), (1, 6))
    reader.read_bits(4 * is_float)


def _skip_extra_channel(reader: _BitReader) -> None:
    if reader.read_bits(1):  # An 8-bit alpha channel.
        return
    channel_type = reader.read_enum()
    _skip_bit_depth(reader)
    reader.read_u32((0, 0), (3, 0), (4, 0), (1, 3))  # The subsampling.
    reader.read_bits(8 * reader.read_u32((0, 0), (0, 4), (16, 5), (48, 10)))  # The name.
    reader.read_bits({_ALPHA_CHANNEL: 1, _SPOT_COLOR_CHANNEL: 64}.get(channel_type, 0))
    if channel_type == _CFA_CHANNEL:
        reader.read_u32((1, 0), (0, 2), (3, 4), (19, 8))


def _read_cicp(reader: _BitReader) -> Cicp | None:
    color_space = reader.read_enum()
    if color_space not in (_RGB, _GRAY) or reader.read_enum() == _CUSTOM:  # The white point.
        return None
    primaries = reader.read_enum() if color_space == _RGB else 1
    if primaries == _CUSTOM or reader.read_bits(1):  # The bit announces a gamma value.
        return None
    return Cicp(_DISPLAY_P3_CODE_POINT if primaries == _P3_PRIMARIES else primaries, reader.read_enum())
