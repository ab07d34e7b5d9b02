import io
import sys

import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image, ImageOps

import kernel_core as kc
from tests.data.samples import DEEP, GREY, IMAGES, RGB, dicom, picture, tiff, written, zipped


@pytest.mark.parametrize("kind", IMAGES)
def test_values_come_back_as_stored_whatever_the_file_is_called(kind, tmp_path):
    data, expected = IMAGES[kind]
    (tmp_path / "scan.jpg").write_bytes(data)
    for source in (tmp_path / "scan.jpg", data, io.BytesIO(data)):
        image = kc.read_image(source)
        np.testing.assert_array_equal(image, expected, strict=True)
        assert image.flags.writeable


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "GIF"])
def test_a_palette_is_looked_up(kind):
    colours = np.array([[255, 0, 0], [0, 200, 0], [9, 9, 90]], np.uint8)
    image = Image.fromarray(GREY % 3).convert("P")
    image.putpalette(colours.tobytes())
    np.testing.assert_array_equal(kc.read_image(written(image.save, kind)), colours[GREY % 3])


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("colour", [GREY, RGB])
def test_transparency_shows_white_as_pillow_blends_it(kind, colour):
    layered = np.dstack([colour, np.resize([0, 255, 100], GREY.shape)]).astype(np.uint8)
    expected = Image.alpha_composite(Image.new("RGBA", (9, 6), "white"), Image.fromarray(layered).convert("RGBA"))
    expected = np.asarray(expected.convert("L" if colour.ndim == 2 else "RGB"))
    np.testing.assert_allclose(kc.read_image(picture(layered, kind)).astype(int), expected, atol=1)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_rotation_is_as_pillow_applies_it(kind, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    data = picture(RGB, kind, exif=exif)
    np.testing.assert_array_equal(kc.read_image(data), ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


def test_tiff_pages_written_one_by_one_are_all_read():
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for page in (DEEP, DEEP // 2):
            writer.write(page)
    np.testing.assert_array_equal(kc.read_image(file.getvalue()), [DEEP, DEEP // 2])


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("options", [{}, {"metadata": None}])
def test_a_measured_fourth_channel_is_no_transparency(dtype, options):
    channels = (np.dstack([RGB, GREY]) // 2).astype(dtype)
    np.testing.assert_array_equal(kc.read_image(tiff(channels, photometric="rgb", **options)), channels, strict=True)


def test_tiff_pages_are_never_lost_silently():
    pages = picture(DEEP, "TIFF", save_all=True, append_images=[Image.fromarray(DEEP)] * 5)
    imagej = tiff(np.stack([DEEP] * 6), imagej=True)
    for data in (pages[: len(pages) // 2 - 40], imagej[: len(imagej) // 3]):
        with pytest.raises(kc.InputError, match="cut off"):
            kc.read_image(data)
    with pytest.warns(kc.InferenceWarning, match="several sizes"):
        kc.read_image(picture(DEEP[:3], "TIFF", save_all=True, append_images=[Image.fromarray(DEEP)]))


@pytest.mark.parametrize("where, slopes", [("Shared", [2]), ("PerFrame", [2, 3])])
def test_an_enhanced_dicom_gets_the_slope_in_its_groups(where, slopes):
    groups = [pydicom.Dataset() for _ in slopes]
    for group, slope in zip(groups, slopes, strict=True):
        group.PixelValueTransformationSequence = [scale := pydicom.Dataset()]
        scale.RescaleSlope, scale.RescaleIntercept = slope, -1024
    frames = np.stack([DEEP, DEEP // 2])
    image = kc.read_image(dicom(frames, **{f"{where}FunctionalGroupsSequence": groups}))
    np.testing.assert_array_equal(image, np.reshape(slopes, (-1, 1, 1)) * frames - 1024)


def test_an_ome_tiff_cannot_bring_in_another_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.tif").write_bytes(tiff(DEEP + 1))
    description = (
        '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:1">'
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint16" SizeX="9" SizeY="6" '
        'SizeC="1" SizeZ="1" SizeT="1"><TiffData><UUID FileName="other.tif">urn:uuid:2</UUID></TiffData>'
        "</Pixels></Image></OME>"
    )
    (tmp_path / "given.tif").write_bytes(tiff(DEEP, description=description, metadata=None))
    with tifffile.TiffFile("given.tif") as unguarded:
        assert unguarded.series[0].pages[0].parent.filename == "other.tif"
    np.testing.assert_array_equal(kc.read_image("given.tif"), DEEP)


@pytest.mark.parametrize(
    "data, cause",
    [
        (b"", "is empty"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "is not a PNG"),
        (picture(RGB)[:-70], "damaged"),
        (written(np.save, np.array([{}, 1], dtype=object)), "pickled"),
        (written(np.save, np.array([["a"]])), "real numbers"),
        (written(np.savez, a=GREY, b=GREY), "a, b. Choose one with key="),
        (zipped({"a.png": picture(GREY)}), "read_image_folder"),
        (picture(GREY, "GIF", save_all=True, append_images=[Image.fromarray(~GREY)]), "animation"),
        ("absent.png", "does not exist"),
        (GREY, "Expected a path"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(data, cause):
    with pytest.raises(kc.InputError, match=cause):
        kc.read_image(data)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(kc.InputError, match=r"dnninf-widgets\[medical\]"):
        kc.read_image(IMAGES["dicom"][0])
