import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageOps
from typer.testing import CliRunner

from npu_ops.cli.main import make_app
from npu_ops.cli.pictures import Picture, read_picture, write_picture

RGB = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)


def test_a_truncated_picture_is_refused(tmp_path):
    path = tmp_path / "cut.png"
    Image.fromarray(RGB).save(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match=r"cut\.png"):
        read_picture(path)


def test_a_palette_with_a_clear_colour_reads_as_rgba(tmp_path):
    image = Image.frombytes("P", (2, 1), bytes([0, 1]))
    image.putpalette([10, 20, 30, 40, 50, 60])
    image.save(tmp_path / "p.png", transparency=1)
    assert read_picture(tmp_path / "p.png").pixels.tolist() == [
        [[10, 20, 30, 255], [40, 50, 60, 0]]
    ]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("mode", "suffix"), [("RGB", ".png"), ("RGB", ".tiff"), ("CMYK", ".tiff"), ("RGB", ".webp")]
)
def test_exif_rotation_is_applied(tmp_path, mode, suffix, orientation):
    image = Image.fromarray(RGB)
    exif = image.getexif()
    exif[ExifTags.Base.Orientation] = orientation
    options = {"exif": exif, "lossless": True, "compression": "tiff_lzw"}
    image.convert(mode).save(tmp_path / f"r{suffix}", **options)
    upright = ImageOps.exif_transpose(image)
    assert np.array_equal(read_picture(tmp_path / f"r{suffix}").pixels, upright)


@pytest.mark.parametrize("suffix", [".png", ".tiff", ".pgm"])
def test_sixteen_bit_grey_keeps_its_depth(tmp_path, suffix):
    grey = np.array([[0, 257, 65535]], np.uint16)
    Image.fromarray(grey).save(tmp_path / f"in{suffix}")
    write_picture(tmp_path / f"out{suffix}", read_picture(tmp_path / f"in{suffix}"))
    with Image.open(tmp_path / f"out{suffix}") as image:
        assert np.array_equal(np.asarray(image), grey)


def test_several_frames_are_refused_rather_than_dropped(tmp_path):
    image = Image.fromarray(RGB)
    image.save(tmp_path / "pages.tiff", save_all=True, append_images=[image])
    with pytest.raises(ValueError, match="several frames"):
        read_picture(tmp_path / "pages.tiff")


def test_float_pixels_are_rounded_and_clipped(tmp_path):
    pixels = np.array([[[-np.inf], [1.6], [300]]], np.float32)
    write_picture(tmp_path / "f.png", Picture(pixels))
    assert read_picture(tmp_path / "f.png").pixels.ravel().tolist() == [0, 2, 255]


def png(width, height, bits, colour_type, rows):
    """Pillow writes neither deep colour nor a header that lies."""
    header = struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def test_a_sixteen_bit_ppm_is_refused_and_a_shallow_one_is_read(tmp_path):
    path = tmp_path / "scan.ppm"
    path.write_bytes(b"P6 1 1 15\n\0\5\17")
    assert read_picture(path).pixels.ravel().tolist() == [0, 85, 255]
    path.write_bytes(b"P6 1 1 4095\n" + bytes(6))
    with pytest.raises(ValueError, match="16 bits"):
        read_picture(path)


@pytest.mark.parametrize(("bits", "colour_type", "row_bytes"), [(1, 0, 1), (16, 0, 16), (8, 6, 32)])
def test_a_png_that_ends_a_row_too_soon_is_refused(tmp_path, bits, colour_type, row_bytes):
    path, black_row = tmp_path / "short.png", bytes(1 + row_bytes)
    path.write_bytes(png(8, 3, bits, colour_type, black_row * 3))
    assert not read_picture(path).pixels.any()
    path.write_bytes(png(8, 3, bits, colour_type, black_row * 2))
    with pytest.raises(ValueError, match=r"short\.png: Not enough image data"):
        read_picture(path)


@pytest.mark.parametrize(
    ("suffix", "options", "height_field"),
    [
        (".tif", {}, lambda rows: struct.pack("<HHII", 257, 4, 1, rows)),
        (".jpg", {"optimize": True}, lambda rows: struct.pack(">BHH", 8, rows, 1024)),
        (".jpg", {"progressive": True}, lambda rows: struct.pack(">BHH", 8, rows, 1024)),
    ],
)
def test_a_header_that_claims_more_rows_is_refused(tmp_path, suffix, options, height_field):
    """A blank picture, as none is smaller for its size."""
    path = tmp_path / f"blank{suffix}"
    Image.new("L", (1024, 2048)).save(path, **options)
    assert read_picture(path).pixels.shape == (2048, 1024, 1)
    path.write_bytes(path.read_bytes().replace(height_field(2048), height_field(8192)))
    with pytest.raises(ValueError, match="cannot read the picture"):
        read_picture(path)


def test_a_picture_past_the_limit_is_refused_from_its_header(tmp_path):
    (tmp_path / "vast.png").write_bytes(png(20_000, 20_000, 8, 0, b""))
    with pytest.raises(ValueError, match="400,000,000 pixels, and the limit"):
        read_picture(tmp_path / "vast.png")


@pytest.mark.parametrize("suffix", [".webp", ".gif", ".jpg"])
def test_deep_grey_is_not_clipped_to_fit_a_format(tmp_path, suffix):
    picture = Picture(np.full((2, 2, 1), 1000, np.float32), np.dtype(np.uint16))
    with pytest.raises(ValueError, match="does not hold uint16"):
        write_picture(tmp_path / f"out{suffix}", picture)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *((mode, ".png") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        *((mode, ".JPG") for mode in ("L", "RGB", "CMYK")),
        *((mode, ".tif") for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "YCbCr", "F")),
    ],
)
def test_every_usual_mode_reads_as_it_looks(tmp_path, mode, suffix):
    path = tmp_path / f"été 2024{suffix}"
    grey = np.kron([[0, 255]], np.ones((16, 16))).astype(np.uint8)
    Image.fromarray(grey).convert("RGB").convert(mode).save(path, compression="tiff_lzw")
    pixels = read_picture(path).pixels
    colours = pixels[..., :-1] if mode.endswith("A") else pixels
    assert np.abs(colours - grey[..., None].astype(int)).max() <= 2


@pytest.mark.parametrize(("mode", "kept"), [("RGB", b"a profile"), ("CMYK", None)])
def test_a_colour_profile_is_kept_unless_the_colours_are_converted(tmp_path, mode, kept):
    Image.new(mode, (8, 8)).save(tmp_path / "in.jpg", icc_profile=b"a profile")
    write_picture(tmp_path / "out.jpg", read_picture(tmp_path / "in.jpg"))
    with Image.open(tmp_path / "out.jpg") as image:
        assert image.info.get("icc_profile") == kept


def test_grey_that_float32_would_round_is_refused(tmp_path):
    Image.fromarray(np.array([[2**24 + 1]], np.int32)).save(tmp_path / "labels.tif")
    with pytest.raises(ValueError, match="do not fit float32"):
        read_picture(tmp_path / "labels.tif")


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_a_lossless_format_keeps_the_colour_profile(tmp_path, suffix):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(RGB).save(tmp_path / f"in{suffix}", icc_profile=profile)
    write_picture(tmp_path / f"out[1]{suffix}", read_picture(tmp_path / f"in{suffix}"))
    assert read_picture(tmp_path / f"out[1]{suffix}").icc_profile == profile
    with Image.open(tmp_path / f"out[1]{suffix}") as image:
        assert image.info["icc_profile"] == profile
        assert np.array_equal(image, RGB)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("planar", [False, True])
def test_a_tiff_is_read_and_written_with_its_own_samples(tmp_path, dtype, channels, planar):
    least, most = (0 if dtype[0] == "u" else -100), (127 if dtype[1] == "1" else 2000)
    samples = np.random.default_rng(0).integers(least, most, (5, 7, channels)).astype(dtype)
    tifffile.imwrite(
        tmp_path / "in.tif",
        (np.moveaxis(samples, -1, 0) if planar else samples).squeeze(),
        photometric="rgb" if channels > 2 else "minisblack",
        planarconfig=None if channels == 1 else "separate" if planar else "contig",
        byteorder=">" if planar else "<",
        compression="zlib",
    )
    picture = read_picture(tmp_path / "in.tif")
    assert np.array_equal(picture.pixels, samples)
    write_picture(tmp_path / "out.tif", picture)
    written = tifffile.imread(tmp_path / "out.tif")
    assert np.array_equal(written, samples.squeeze())
    assert written.dtype == dtype


def test_a_signed_tiff_is_pooled_with_its_sign(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", np.array([[-1, 5], [3, -7]], np.int8))
    words = ["run", "max-pool2d", str(tmp_path / "in.tif"), str(tmp_path / "out.tif")]
    CliRunner().invoke(make_app(), [*words, "--kernel-size", "2"], catch_exceptions=False)
    assert tifffile.imread(tmp_path / "out.tif").tolist() == [[5]]


def test_every_band_of_a_tiff_is_read(tmp_path):
    bands = np.arange(70, dtype=np.uint8).reshape(2, 5, 7)
    tifffile.imwrite(tmp_path / "in.tif", bands, photometric="minisblack", planarconfig="contig")
    assert np.array_equal(read_picture(tmp_path / "in.tif").pixels, bands)


@pytest.mark.parametrize(("dtype", "black"), [("u1", 255), ("u2", 65535), ("i2", 0), ("f4", 0)])
def test_white_as_zero_is_inverted_or_refused(tmp_path, dtype, black):
    tifffile.imwrite(tmp_path / "in.tif", np.array([[0, 5]], dtype), photometric="miniswhite")
    if black:
        assert read_picture(tmp_path / "in.tif").pixels.ravel().tolist() == [black, black - 5]
    else:
        with pytest.raises(ValueError, match="MINISWHITE"):
            read_picture(tmp_path / "in.tif")


@pytest.mark.parametrize(("colour_type", "channels"), [(2, 3), (4, 2), (6, 4)])
def test_sixteen_bit_colour_keeps_its_depth(tmp_path, colour_type, channels):
    (tmp_path / "in.png").write_bytes(png(1, 1, 16, colour_type, b"\0" + b"\1\2" * channels))
    write_picture(tmp_path / "out.png", read_picture(tmp_path / "in.png"))
    assert read_picture(tmp_path / "out.png").pixels.tolist() == [[[258] * channels]]


@pytest.mark.parametrize("suffix", [".bmp", ".ppm", ".tga", ".pcx", ".qoi", ".gif", ".jp2"])
def test_a_plain_format_goes_both_ways(tmp_path, suffix):
    write_picture(tmp_path / f"plain{suffix}", Picture(RGB))
    assert np.array_equal(read_picture(tmp_path / f"plain{suffix}").pixels, RGB)


@pytest.mark.parametrize("suffix", [".jpg", ".bmp", ".ppm"])
def test_alpha_is_not_dropped_to_fit_a_format(tmp_path, suffix):
    with pytest.raises(ValueError, match="in 4 channels"):
        write_picture(tmp_path / f"out{suffix}", Picture(np.zeros((2, 2, 4), np.uint8)))


def test_stray_tags_and_bytes_in_a_jpeg_do_not_matter(tmp_path):
    orientation = struct.pack("<HHII", ExifTags.Base.Orientation, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", ExifTags.Base.XResolution, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + orientation + resolution_as_text + bytes(4)
    clean, odd = tmp_path / "clean.jpg", tmp_path / "odd.jpg"
    Image.fromarray(RGB).save(clean)
    Image.fromarray(RGB).save(odd, exif=exif)
    odd.write_bytes(odd.read_bytes().replace(b"\xff\xda", b"ab\xff\xda", 1))
    assert np.array_equal(read_picture(odd).pixels, np.rot90(read_picture(clean).pixels, -1))


@pytest.mark.parametrize("samples", [np.int16([[-300, 5]]), np.uint16([[[1, 300, 65535]]])])
def test_jpeg_2000_keeps_its_sign_and_depth(tmp_path, samples):
    (tmp_path / "in.jp2").write_bytes(imagecodecs.jpeg2k_encode(samples))
    assert np.array_equal(read_picture(tmp_path / "in.jp2").pixels, np.atleast_3d(samples))


def test_premultiplied_colours_are_restored_or_refused(tmp_path):
    path, half_clear = tmp_path / "in.tif", np.uint8([[[10, 20, 30, 51]]])
    tifffile.imwrite(path, half_clear, photometric="rgb", extrasamples=["assocalpha"])
    assert read_picture(path).pixels.ravel().tolist() == [50, 100, 150, 51]
    tifffile.imwrite(path, np.uint16(half_clear), photometric="rgb", extrasamples=["assocalpha"])
    with pytest.raises(ValueError, match="premultiplied alpha in uint16"):
        read_picture(path)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_that_is_cut_short_but_ends_properly_is_refused(tmp_path, mode, options):
    path = tmp_path / "cut.jpg"
    Image.fromarray(np.tile(RGB, (12, 8, 1))).convert(mode).save(path, **options)
    assert read_picture(path).pixels.shape[:2] == (60, 56)
    whole = path.read_bytes()
    end = whole.rfind(b"\xff\xd1") if "restart_marker_rows" in options else -40
    path.write_bytes(whole[:end] + b"\xff\xd9")
    with pytest.raises(ValueError, match="fewer than the 56x60 pixels"):
        read_picture(path)


def test_stray_bytes_do_not_hide_a_jpeg_header_that_claims_far_more(tmp_path):
    path = tmp_path / "odd.jpg"
    Image.new("L", (1024, 16)).save(path)
    odd = path.read_bytes().replace(b"\xff\xda", b"ab\xff\xda", 1)
    path.write_bytes(odd.replace(struct.pack(">HH", 16, 1024), struct.pack(">HH", 8192, 1024)))
    with pytest.raises(ValueError, match="fewer than the 1024x8192 pixels"):
        read_picture(path)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
@pytest.mark.parametrize("exif", [b"not EXIF data", b"II*\0"])
def test_unreadable_exif_data_does_not_matter(tmp_path, suffix, exif):
    clean, odd = tmp_path / f"clean{suffix}", tmp_path / f"odd{suffix}"
    Image.fromarray(RGB).save(clean)
    Image.fromarray(RGB).save(odd, exif=b"Exif\0\0" + exif, dpi=(72, 72))
    assert np.array_equal(read_picture(odd).pixels, read_picture(clean).pixels)


def test_cmyk_in_jpeg_2000_is_not_taken_for_rgba(tmp_path):
    Image.fromarray(RGB).convert("CMYK").save(tmp_path / "in.jp2")
    assert np.array_equal(read_picture(tmp_path / "in.jp2").pixels, RGB)


def test_a_tiffs_thumbnail_is_neither_a_frame_nor_the_picture(tmp_path):
    pages = [{"data": RGB}, {"data": RGB[::2, ::2], "subfiletype": 1}]
    for name, order in ("last.tif", pages), ("first.tif", pages[::-1]):
        with tifffile.TiffWriter(tmp_path / name) as tiff:
            for page in order:
                tiff.write(**page, photometric="rgb", metadata=None)
    assert np.array_equal(read_picture(tmp_path / "last.tif").pixels, RGB)
    with pytest.raises(ValueError, match="several frames"):
        read_picture(tmp_path / "first.tif")


def test_an_imagej_stack_behind_one_page_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", np.zeros((2, 5, 7), np.uint8), imagej=True, truncate=True)
    with pytest.raises(ValueError, match="several frames"):
        read_picture(tmp_path / "in.tif")
