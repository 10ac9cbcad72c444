"""One small picture saved in each of the ways that people save pictures.

images/expected/ holds what Pillow reads from each file, upright and flattened on white, as the resnet-basic
checkpoint prepares it.
"""

from pathlib import Path

import numpy as np
from common import EXAMPLES, TESTS, empty_folder
from PIL import ExifTags, Image, ImageOps
from transformers import ConvNextImageProcessorPil


def exif(orientation: int) -> Image.Exif:
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


def save_variants(folder: Path) -> None:
    photo = Image.open(EXAMPLES / "photos/coffee/espresso.jpg").resize((75, 52))
    mirror = ImageOps.mirror(photo)
    fading = photo.convert("RGBA")
    fading.putalpha(Image.linear_gradient("L").resize(photo.size))
    grey16 = Image.fromarray(np.asarray(photo.convert("L"), np.uint16) * 257)

    for orientation in range(1, 9):
        photo.save(folder / f"orientation-{orientation}.jpg", exif=exif(orientation))
    for extension in ("png", "webp", "tiff"):
        photo.save(folder / f"orientation-6.{extension}", exif=exif(6))
    photo.convert("CMYK").save(folder / "cmyk.jpg")
    Image.merge("CMYK", [*ImageOps.invert(photo).split(), mirror.convert("L")]).save(folder / "cmyk-with-black.jpg")
    photo.convert("L").save(folder / "grey.jpg")
    photo.save(folder / "progressive.jpg", progressive=True)
    photo.save(folder / "restarts-422.jpg", subsampling=1, restart_marker_blocks=3)
    photo.save(folder / "rgb-coded.jpg", keep_rgb=True)
    photo.save(folder / "two-frames.jpg", "MPO", save_all=True, append_images=[mirror.copy()])
    photo.save(folder / "really-a-png.jpg", "PNG")
    grey16.save(folder / "grey-16-bit.png")
    grey16.save(folder / "grey-16-bit.tiff", compression="tiff_lzw")
    photo.convert("1").save(folder / "one-bit.png")
    photo.quantize(64).save(folder / "palette.png")
    photo.quantize(64).save(folder / "palette-transparent.png", transparency=3)
    photo.convert("CMYK").save(folder / "cmyk.tiff", compression="tiff_adobe_deflate")
    photo.save(folder / "jpeg-inside.tiff", compression="jpeg")
    fading.save(folder / "transparent.png")
    fading.convert("LA").save(folder / "transparent-grey.png")
    fading.save(folder / "transparent.webp", lossless=True)
    photo.save(folder / "plain.bmp")
    photo.resize((9, 14)).save(folder / "smaller-than-the-model.png")
    for extension in ("gif", "png", "webp", "tiff"):
        photo.save(folder / f"two-frames.{extension}", save_all=True, append_images=[mirror.copy()])


def as_people_see_it(path: Path) -> Image.Image:
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode == "I;16":
        image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def write() -> None:
    folder = empty_folder("images")
    save_variants(folder)
    files = sorted(folder.iterdir())
    expected = empty_folder("images/expected")
    processor = ConvNextImageProcessorPil.from_pretrained(TESTS / "checkpoints/resnet-basic")
    for path in files:
        crop = processor(as_people_see_it(path), do_rescale=False, do_normalize=False).pixel_values[0]
        Image.fromarray(np.asarray(crop).transpose(1, 2, 0)).save(expected / f"{path.name}.png")
