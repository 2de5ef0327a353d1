import numpy as np
import pytest
from PIL import ExifTags, Image
from typer.testing import CliRunner

from npu_ops.cli.main import make_app
from tests.dropout.oracle import noise, sliced

BOX = (1, 2, 5, 4)


def run(*arguments):
    words = ["run", "grid-dropout", *map(str, arguments), "--device", "sim:npu1"]
    return CliRunner().invoke(make_app(), words)


def shown(path):
    with Image.open(path) as image:
        return np.array(image.convert("RGBA"))


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
def test_pictures_keep_their_look_and_their_transparency(mode, tmp_path):
    colour = Image.fromarray(noise((7, 9, 4)))
    (colour if "A" in mode else colour.convert("RGB")).convert(mode).save(tmp_path / "in.png")
    result = run(tmp_path / "in.png", tmp_path / "out.png", "--box", "1,2,5,4", "--fill", 200)
    assert result.exit_code == 0, result.exception
    expected = shown(tmp_path / "in.png")
    expected[2:4, 1:5, :3] = 200
    assert np.array_equal(shown(tmp_path / "out.png"), expected)


def test_a_fill_may_give_alpha_too(tmp_path):
    pixels = noise((7, 9, 4))
    Image.fromarray(pixels).save(tmp_path / "in.png")
    run(tmp_path / "in.png", tmp_path / "out.png", "--box", "1,2,5,4", "--fill", "9,8,7,0")
    assert np.array_equal(
        shown(tmp_path / "out.png"), sliced(pixels[None], [[BOX]], [9, 8, 7, 0])[0]
    )


@pytest.mark.parametrize("mode", ["L", "LA"])
def test_a_colour_fill_makes_a_grey_picture_colour(mode, tmp_path):
    Image.fromarray(noise((7, 9, 4))).convert(mode).save(tmp_path / "in.png")
    run(tmp_path / "in.png", tmp_path / "out.png", "--box", "1,2,5,4", "--fill", "9,8,7")
    expected = shown(tmp_path / "in.png")
    expected[2:4, 1:5, :3] = 9, 8, 7
    assert np.array_equal(shown(tmp_path / "out.png"), expected)


@pytest.mark.parametrize("fill", ["70000", "-1", "0.5", "nan"])
def test_deep_grey_refuses_a_fill_that_its_file_cannot_hold(fill, tmp_path):
    Image.fromarray(noise((7, 9), np.uint16)).save(tmp_path / "in.png")
    result = run(tmp_path / "in.png", tmp_path / "out.png", "--grid", 2, f"--fill={fill}")
    assert f"uint16 cannot hold the fill {fill}" in str(result.exception)


def test_holes_are_placed_on_the_upright_picture(tmp_path):
    pixels, exif = noise((7, 9, 3)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(pixels).save(tmp_path / "in.png", exif=exif)
    run(tmp_path / "in.png", tmp_path / "out.png", "--box", "1,2,5,4")
    expected = sliced(np.rot90(pixels, -1)[None], [[BOX]])[0]
    assert np.array_equal(shown(tmp_path / "out.png")[..., :3], expected)


def test_an_array_switches_layout(tmp_path):
    images = noise((2, 3, 8, 12), np.float32)
    np.save(tmp_path / "in.npy", images)
    options = "--grid 1,2 --roi 4,0,12,8 --layout NCHW --out-layout NHWC --fill 0.25"
    run(tmp_path / "in.npy", tmp_path / "out.npy", *options.split())
    expected = sliced(images, [[(4, 0, 6, 4), (8, 0, 10, 4)]] * 2, 0.25, "NCHW", "NHWC")
    assert np.load(tmp_path / "out.npy").tobytes() == expected.tobytes()


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "my photos"
    folder.mkdir()
    for name in ("a.png", "[z] é.PNG"):
        Image.fromarray(noise((40, 40, 3))).save(folder / name)
    (folder / "notes.txt").write_text("not a picture")
    return folder


def test_an_unreadable_file_is_named_and_loses_no_other(folder, tmp_path):
    (folder / "[b] broken.jpg").write_bytes(b"\xff\xd8\xff nothing")
    result = run(folder, tmp_path / "out", "--grid", 4, "--seed", 1)
    assert "[b] broken.jpg" in result.output
    assert "1 of 3 pictures" in str(result.exception)
    first, second = (shown(path)[..., 0] == 0 for path in (tmp_path / "out").iterdir())
    assert first.sum() == second.sum() == 16 * 5 * 5
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("option", ["--ratio=2", "--roi=1,2,3", "--out-layout=HWC"])
def test_a_bad_option_stops_a_folder_before_its_first_picture(option, folder, tmp_path):
    assert str(run(folder, tmp_path / "out", "--grid", 4, option).exception).startswith("grid_")
    assert not (tmp_path / "out").exists()


def test_a_folder_is_not_written_over_itself(folder):
    before = (folder / "a.png").read_bytes()
    assert "overwrite the originals" in str(run(folder, folder, "--grid", 4).exception)
    assert "must be one too" in str(run(folder, folder / "a.png", "--grid", 4).exception)
    assert (folder / "a.png").read_bytes() == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "either --grid or --box"),
        ("--grid two", "--grid takes integers"),
        ("--grid 2 --fill 300", "cannot hold the fill 300"),
    ],
)
def test_bad_options_write_nothing(options, cause, folder, tmp_path):
    assert cause in str(run(folder / "a.png", tmp_path / "out.png", *options.split()).exception)
    assert not (tmp_path / "out.png").exists()
