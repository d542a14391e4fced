"""Decoding of archive member names, which older programs wrote in an undeclared code page."""

import re
import struct
import zlib
from zipfile import ZipInfo

_UTF8_NAME_FLAG = 0x800
_UNICODE_PATH_FIELD = 0x7075
_CP437_LATIN_LETTERS = re.compile(rb"[\x80-\x9a\xa0-\xa5\xe1]")
_NON_ASCII_WORD = re.compile(rb"(?<![A-Za-z\x80-\xff])[A-Za-z]*[\x80-\xff][A-Za-z\x80-\xff]*")


def decode_zip_names(members: list[ZipInfo], encoding: str | None) -> list[str]:
    """Return `/`-separated names. Bytes of an unknown encoding become surrogates, so names stay distinct."""
    names = [_get_unicode_name(member) or member.orig_filename.encode("cp437") for member in members]
    legacy_names = b"/".join(name for name in names if isinstance(name, bytes))
    if _is_utf8(legacy_names):  # macOS and Info-ZIP write UTF-8 without setting the flag.
        encoding = "utf-8"
    elif not encoding and _is_western_text(legacy_names):
        encoding = "cp437"  # The format's default.
    texts = (name if isinstance(name, str) else _decode_name(name, encoding or "utf-8") for name in names)
    # In a double-byte encoding, a backslash may be half of a character.
    return [re.sub(r"(?<![\udc80-\udcff])\\", "/", text.partition("\0")[0]) for text in texts]


def decode_tar_name(name: str, encoding: str | None) -> str:
    data = name.encode(errors="surrogateescape")
    return _decode_name(data, encoding) if encoding and not _is_utf8(data) else name


def _decode_name(name: bytes, encoding: str) -> str:
    try:
        return name.decode(encoding)
    except UnicodeDecodeError:
        return name.decode("ascii", "surrogateescape")


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


def _is_western_text(names: bytes) -> bool:
    """Other code pages give symbols, or words of mostly accented letters, when read as CP437."""
    letters = b"".join(_NON_ASCII_WORD.findall(names))
    ascii_letters = _CP437_LATIN_LETTERS.sub(b"", letters)
    return ascii_letters.isascii() and 2 * len(ascii_letters) > len(letters)


def _get_unicode_name(member: ZipInfo) -> str | None:
    if member.flag_bits & _UTF8_NAME_FLAG:
        return member.orig_filename
    offset, extra = 0, member.extra
    while offset + 9 <= len(extra):
        field_id, size, version, checksum = struct.unpack_from("<HHBI", extra, offset)
        # The checksum shows whether the member was renamed after this field was written.
        if (field_id, version, checksum) == (
            _UNICODE_PATH_FIELD,
            1,
            zlib.crc32(member.orig_filename.encode("cp437")),
        ):
            return extra[offset + 9 : offset + 4 + size].decode(errors="surrogateescape")
        offset += 4 + size
    return None
