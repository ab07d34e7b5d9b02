import os

import numpy as np
import pytest

import kernel_core as kc
from tests.data.samples import DEEP, GREY, RGB, picture, zipped

FILES = {
    "scans/yes/b.PNG": picture(RGB),
    "scans/yes/a.jpg": picture(GREY),
    "scans/no/c": picture(GREY[:4]),
    "scans/no/.DS_Store": b"litter",
    "scans/no/Thumbs.db": b"litter",
    "scans/README.txt": b"words",
    "scans/.ipynb_checkpoints/a.png": picture(GREY),
    "__MACOSX/scans/yes/._a.jpg": b"litter",
}


def on_disk(files, folder):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@pytest.mark.filterwarnings("error")
def test_a_folder_and_its_zip_give_the_same_untouched_images(tmp_path):
    from_windows = {name.replace("/", "\\"): content for name, content in FILES.items()}
    for source in (on_disk(FILES, tmp_path), zipped(FILES), zipped(from_windows)):
        folder = kc.read_image_folder(source)
        assert folder.names == ("scans/no/c", "scans/yes/a.jpg", "scans/yes/b.PNG")
        assert folder.labels.tolist() == ["no", "yes", "yes"]
        assert list(folder.skipped) == ["scans/README.txt"]
        np.testing.assert_equal(folder.images, [GREY[:4], GREY, RGB])


def test_size_and_color_make_one_array_on_the_scale_of_the_files():
    flat = {
        "a/1.png": picture(np.full((5, 7), 200, np.uint8)),
        "b/2.png": picture(np.full((20, 9, 3), [255, 0, 0], "u1")),
    }
    grey = kc.read_image_folder(zipped(flat), size=(4, 6), color="grey")
    np.testing.assert_allclose(grey.images, np.ones((2, 4, 6)) * [[[200]], [[0.299 * 255]]], rtol=1e-5)
    assert grey.resized
    assert kc.read_image_folder(zipped(flat), size=3, color="rgb").images.shape == (2, 3, 3, 3)


@pytest.mark.parametrize(
    "labels",
    [
        {"1.png": "", "2.png": ""},
        {"1.png": "", "old/2.png": ""},
        {"cats/1.png": "cats"},
        {"d/test/no/1.png": "no", "d/train/no/1.png": "no", "d/train/yes/1.png": "yes"},
        {"no/patient 1/1.png": "no", "yes/patient 2/1.png": "yes"},
    ],
)
def test_classes_come_from_the_first_folder_that_tells_images_apart(labels):
    folder = kc.read_image_folder(zipped(dict.fromkeys(labels, picture(GREY))))
    assert dict(zip(folder.names, folder.labels, strict=True)) == labels


@pytest.mark.parametrize(
    "extra, cause",
    [
        ({"a/2.png": picture(GREY)[:60]}, "left out.*a/2.png"),
        ({"a/IM0001": picture(GREY)[:60]}, "left out.*a/IM0001"),
        ({"loose.png": picture(GREY)}, "no class folder"),
        ({"a/2.png": picture(DEEP)}, "uint16 and uint8"),
    ],
)
def test_nothing_is_lost_or_mixed_without_a_warning(extra, cause):
    with pytest.warns(kc.InferenceWarning, match=cause):
        kc.read_image_folder(zipped({"a/1.png": picture(GREY), "b/1.png": picture(GREY)} | extra))


def test_a_class_that_cannot_be_listed_is_not_passed_over(tmp_path, monkeypatch):
    def scandir(path, allowed=os.scandir):
        if path.endswith("b"):
            raise PermissionError(13, "Permission denied", path)
        return allowed(path)

    on_disk({"a/1.png": picture(GREY), "b/1.png": picture(GREY)}, tmp_path)
    with monkeypatch.context() as patch, pytest.raises(kc.InputError, match="b' cannot be listed"):
        patch.setattr(os, "scandir", scandir)
        kc.read_image_folder(tmp_path)


def test_a_loop_of_links_ends(tmp_path):
    on_disk({"a/1.png": picture(GREY)}, tmp_path)
    (tmp_path / "a" / "again").symlink_to(tmp_path)
    assert kc.read_image_folder(tmp_path).names == ("a/1.png",)


def test_a_zip_is_never_unpacked_to_disk(tmp_path, monkeypatch):
    monkeypatch.chdir(on_disk({"inner/x.zip": zipped({"../out.png": picture(GREY)})}, tmp_path) / "inner")
    assert len(kc.read_image_folder("x.zip").images) == 1
    assert [path.name for path in tmp_path.rglob("*")] == ["inner", "x.zip"]


def test_a_folder_without_images_is_refused(tmp_path):
    with pytest.raises(kc.InputError, match="no image"):
        kc.read_image_folder(tmp_path)
