"""File type detection by signature, with the file extension as a fallback."""

import re
from enum import Enum, auto

from faceline.errors import NotAnImageError, UnreadableImageError
from faceline.media.containers.tiff import FileData, Tag, TiffFile

HEAD_BYTES = 4096


class FileType(Enum):
    IMAGE = auto()
    """Also a PDF or a camera RAW file."""
    ZIP = auto()
    TAR = auto()
    GZIP = auto()
    BZIP2 = auto()
    XZ = auto()


def _parse_suffixes(extensions: str) -> frozenset[str]:
    return frozenset(f".{extension}" for extension in extensions.split())


def _compile_signature(*alternatives: bytes) -> re.Pattern[bytes]:
    return re.compile(b"|".join(alternatives), re.DOTALL)


RAW_SUFFIXES = _parse_suffixes(
    "3fr arw cr2 cr3 crw dcr dng erf fff gpr iiq k25 kdc mef mos mrw nef nrw orf pef raf raw rw2 rwl "
    "sr2 srf srw x3f"
)
IMAGE_SUFFIXES = RAW_SUFFIXES | _parse_suffixes(
    "jpg jpeg jpe jfif mpo png apng tif tiff webp avif heic heif hif jxl jp2 j2k jpf jpx bmp gif "
    "pbm pgm ppm pnm psd psb pcx dcx tga qoi pcd sgi pdf"
)
ARCHIVE_SUFFIXES = _parse_suffixes("zip tar tgz tbz tbz2 txz gz bz2 xz")
_DOCUMENT_SUFFIXES = _parse_suffixes("docx xlsx pptx odt ods odp pages numbers key epub jar apk whl npz")

TIFF_SIGNATURE = _compile_signature(rb"II[*+]\0", rb"MM\0[*+]")
HEIF_SIGNATURE = _compile_signature(rb"....ftyp(avi[fs]|hei[cmsx]|hev[cmsx]|mif[12]|msf1)")
JPEG_XL_SIGNATURE = _compile_signature(rb"\xff\x0a", rb"\0\0\0\x0cJXL ")
PDF_SIGNATURE = _compile_signature(rb"(\xef\xbb\xbf)?\s*%PDF-")
_RAW_SIGNATURE = _compile_signature(
    rb"II\*\0....CR\x02|....ftypcrx |FUJIFILMCCD|II(RO|RS|U\0)|MMOR|\0MRM|FOVb|II....HEAP"
)
_IMAGE_SIGNATURE = _compile_signature(
    rb"\xff\xd8\xff",
    rb"\x89PNG",
    *(signature.pattern for signature in (TIFF_SIGNATURE, HEIF_SIGNATURE, JPEG_XL_SIGNATURE, PDF_SIGNATURE)),
    rb"GIF8[79]a",
    rb"RIFF....WEBP",
    rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    rb"P[1-6]\s+(#|\d+\s+\d+\s)",
    rb"8BPS\0|qoif",
    rb"\x0a[\0\x02-\x05]\x01[\x01\x02\x04\x08]|\xb1\x68\xde\x3a",  # PCX and DCX.
    rb"\x01\xda[\0\x01][\x01\x02]|\x59\xa6\x6a\x95|.{2048}PCD_IPI",  # SGI, Sun raster and Photo CD.
)
_SIGNATURES = {
    FileType.TAR: _compile_signature(rb".{257}ustar[\0 ]"),
    FileType.ZIP: _compile_signature(rb"PK(\x03\x04|\x05\x06|\x07\x08)"),
    FileType.GZIP: _compile_signature(rb"\x1f\x8b\x08"),
    FileType.BZIP2: _compile_signature(rb"BZh[1-9]1AY&SY"),
    FileType.XZ: _compile_signature(rb"\xfd7zXZ\0"),
    FileType.IMAGE: _compile_signature(_IMAGE_SIGNATURE.pattern, _RAW_SIGNATURE.pattern),
}
_UNSUPPORTED_FORMATS = {
    "Affinity": (rb"\0\xffKA", "afphoto"),
    "BPG": (rb"BPG\xfb", "bpg"),
    "Cineon": (rb"\x80\x2a\x5f\xd7|\xd7\x5f\x2a\x80", "cin"),
    "Corel Photo-Paint": (rb"CPT\dFILE", "cpt"),
    "DDS": (rb"DDS \x7c\0", "dds"),
    "DICOM": (rb".{128}DICM", "dcm"),
    "DjVu": (rb"AT&TFORM", "djvu djv"),
    "DPX": (rb"SDPX\0|XPDS", "dpx"),
    "FITS": (rb"SIMPLE  =", "fits"),
    "FLIF": (rb"FLIF[1-6A-Fa-f]", "flif"),
    "GIMP XCF": (rb"gimp xcf", "xcf"),
    "IFF ILBM": (rb"FORM....(ILBM|PBM )", "iff ilbm lbm"),
    "JBIG2": (rb"\x97JB2", "jb2 jbig2 jbg jbig"),
    "JNG or MNG": (rb"\x8bJNG|\x8aMNG", "jng mng"),
    "JPEG XR": (rb"II\xbc[\0\x01]", "jxr wdp hdp"),
    "MIFF": (rb"id=ImageMagick", "miff"),
    "OpenEXR": (rb"v/1\x01", "exr"),
    "Paint Shop Pro": (rb"Paint Shop Pro Image", "psp pspimage"),
    "Paint.NET": (rb"PDN3", "pdn"),
    "PAM or PFM": (rb"P7\s|P[Ff]\s+\d+\s+\d+\s", "pam pfm"),
    "PICT": (rb"(.{512})?.{10}\0\x11\x02\xff\x0c\0", "pict pct pic"),
    "PostScript": (rb"%!PS|\xc5\xd0\xd3\xc6", "eps ps"),
    "Radiance HDR": (rb"#\?(RADIANCE|RGBE)", ""),
    "VIFF": (rb"\xab\x01\x01\x03", "viff xv"),
    "Windows metafile": (rb"\xd7\xcd\xc6\x9a|\x01\0\0\0.{36} EMF", "wmf emf"),
    "XPM": (rb"/\* XPM \*/", "xpm"),
    "XWD": (rb"\0\0\0[\x64-\xff]\0\0\0\x07\0\0\0[\0-\x02]", "xwd"),
    "FlashPix": (rb"(?!)", "fpx"),
    "MacPaint": (rb".{65}PNTG", "pntg"),
    "Microsoft Document Imaging": (rb"EP\*\0", "mdi"),
    "WBMP": (rb"(?!)", "wbmp"),
}
"""The signature and extensions of image formats that may hold a face, but have no decoder here."""
_UNSUPPORTED_ARCHIVE_SIGNATURE = _compile_signature(rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07|\x28\xb5\x2f\xfd")
_AUDIO_VIDEO_SIGNATURE = _compile_signature(
    rb"....(ftyp|moov|mdat)|RIFF....(AVI |WAVE)|\x1a\x45\xdf\xa3|\0\0\x01[\xba\xb3]|OggS|ID3"
)
_THUMBNAIL_BIT = 1
_SENSOR_PHOTOMETRICS = (32803, 34892)
"""A color filter array, and linear raw data."""


def get_base_name(name: str) -> str:
    return name.rpartition("/")[2]


def get_suffix(name: str) -> str:
    return "." + get_base_name(name).rpartition(".")[2].lower() if "." in get_base_name(name) else ""


def detect_file_type(head: bytes, name: str) -> FileType:
    """Classify a file as an image or an archive from `head`, its first HEAD_BYTES.

    Raises UnreadableImageError for any other file that may hold a face, NotAnImageError for the rest.
    """
    suffix = get_suffix(name)
    file_type = next(
        (file_type for file_type, signature in _SIGNATURES.items() if signature.match(head)), None
    )
    if file_type is FileType.ZIP and suffix in _DOCUMENT_SUFFIXES:
        raise NotAnImageError("a document, not an image")
    if file_type:
        return file_type
    if get_base_name(name).startswith("._"):
        raise NotAnImageError("macOS metadata, not an image")
    if _AUDIO_VIDEO_SIGNATURE.match(head) and suffix not in (".heic", ".heif", ".avif"):
        raise NotAnImageError("a video or audio file, not an image")
    if not head and suffix in IMAGE_SUFFIXES | ARCHIVE_SUFFIXES:
        raise UnreadableImageError("the file is empty")
    if _UNSUPPORTED_ARCHIVE_SIGNATURE.match(head):
        raise UnreadableImageError(
            "7z, RAR and Zstandard archives are not supported; extract it, or use zip or tar"
        )
    for format_name, (signature, extensions) in _UNSUPPORTED_FORMATS.items():
        if suffix[1:] in extensions.split() or re.match(signature, head, re.DOTALL):
            raise UnreadableImageError(
                f"the {format_name} format is not supported; convert it to JPEG or TIFF"
            )
    if suffix in IMAGE_SUFFIXES:
        return FileType.IMAGE
    if suffix in (".tar", ".zip"):  # Old tars have no signature; a zip may follow other data.
        return FileType.TAR if suffix == ".tar" else FileType.ZIP
    if suffix in ARCHIVE_SUFFIXES:
        raise UnreadableImageError(f"the file is damaged: it lacks the {suffix} signature")
    raise NotAnImageError("not an image")


def is_camera_raw(data: FileData, name: str = "") -> bool:
    head = data[:HEAD_BYTES]
    if _RAW_SIGNATURE.match(head):
        return True
    if not TIFF_SIGNATURE.match(head):
        return get_suffix(name) in RAW_SUFFIXES and not _IMAGE_SIGNATURE.match(head)
    # Most RAW formats are TIFFs whose first IFD is a thumbnail, with the sensor data in a SubIFD.
    ifd = TiffFile(data).read_first_ifd()
    return bool(
        get_suffix(name) in RAW_SUFFIXES
        or (Tag.SUB_IFDS in ifd.entries and ifd.get_integer(Tag.NEW_SUBFILE_TYPE) & _THUMBNAIL_BIT)
        or Tag.DNG_VERSION in ifd.entries
        or ifd.get_integer(Tag.PHOTOMETRIC_INTERPRETATION) in _SENSOR_PHOTOMETRICS
    )
