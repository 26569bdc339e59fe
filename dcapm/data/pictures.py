"""Finding picture files, and decoding them as a viewer would show them."""

import io
import os
import threading
import warnings
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from dcapm.errors import DcapmError, cause

MOST_PIXELS, LONGEST_SIDE, MOST_BYTES = 150_000_000, 100_000, 2**30
LARGE = 25_000_000  # pixels: threads decode such pictures in turn, which bounds their memory
_turn = threading.Lock()
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")
# HEIC and camera files cannot be decoded. They are listed so that they fail by name, not vanish.
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"),
    *(".ppm", ".pgm", ".jp2", ".heic", ".heif", ".dng", ".cr2", ".cr3", ".nef", ".arw"),
}
SKIP_MARKER = ".dcapm-sheets"  # or a run inside a photo folder would explain its own sheets
TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
CLUTTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "__pycache__"}

# Pillow warns of an attack from 89 megapixels on. MOST_PIXELS is the limit here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")


def find_pictures(folder: Path) -> list[Path]:
    """Every picture under a folder, by its suffix or its content. Hidden files are left out."""
    found: dict[tuple[str, ...], list[Path]] = {}
    seen, starts = set(), [folder]

    def fail(error: OSError) -> None:
        raise error

    for start in starts:  # links come last, so that a folder counts once and under its own name
        for parent, folders, names in os.walk(start, onerror=fail):
            if (real := os.path.realpath(parent)) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = [n for n in sorted(folders) if not n.startswith(".") and n not in CLUTTER]
            if SKIP_MARKER in names:
                continue
            starts += [path for name in folders if (path := Path(parent, name)).is_symlink()]
            paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
            found[Path(parent).parts] = [
                path for path in paths if path.suffix.lower() in SUFFIXES or _opens(path)
            ]
    return [path for parent in sorted(found) for path in found[parent]]


def _opens(path: Path) -> bool:
    try:
        if path.is_file():
            Image.open(path, formats=FORMATS).close()
            return True
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        pass
    return False


def read_picture(path: Path) -> bytes:
    if path.stat().st_size > MOST_BYTES:
        raise DcapmError("the file is larger than 1 GiB: scale the picture down")
    return path.read_bytes()


def decode(
    data: bytes, size: tuple[int, int] | None = None, resampling: str = "bilinear"
) -> Image.Image:
    """A picture file as 8-bit RGB: turned as EXIF says, with any transparency over white."""
    with ExitStack() as held:
        picture = _as_rgb(_loaded(data, held))
        return picture.resize(size, Image.Resampling[resampling.upper()]) if size else picture


def _loaded(data: bytes, held: ExitStack) -> Image.Image:
    try:
        picture: Image.Image = Image.open(io.BytesIO(data), formats=FORMATS)
        if picture.width * picture.height > MOST_PIXELS or max(picture.size) > LONGEST_SIDE:
            raise Image.DecompressionBombError
        if picture.width * picture.height > LARGE:
            held.enter_context(_turn)
        picture.load()
        # Not exif_transpose, which also rewrites the other tags and fails on a mistyped one.
        if (turn := TURNS.get(picture.getexif().get(ExifTags.Base.Orientation, 1))) is not None:
            picture = picture.transpose(turn)
    except Image.DecompressionBombError:
        raise DcapmError(
            f"the picture has more than {MOST_PIXELS:,} pixels, or {LONGEST_SIDE:,} along a side: "
            "scale it down"
        ) from None
    except Image.UnidentifiedImageError:
        raise DcapmError(f"not a picture in a known format ({', '.join(FORMATS)})") from None
    except MemoryError:
        raise
    except Exception as error:  # each decoder has its own errors
        raise DcapmError(f"the picture is damaged ({cause(error)})") from None
    return picture


def _as_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode[0] in "IF":  # Pillow would clip these at 255
        values, white = np.asarray(picture), 1 if picture.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= white):
            raise DcapmError(f"the picture's values are not between 0 and {white}")
        picture = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if picture.has_transparency_data:
        paper = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(paper, picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")
