"""The command's .npz files, against NumPy and Python's zipfile."""

import io
import random
import subprocess
import zipfile

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.commands import COMMAND

X = np.arange(40_000, dtype=np.float32)


@pytest.fixture(scope="module")
def negate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archives")
    kiln.compile(kiln.parse("module(%x: f32[n]) { %y = neg(%x) return %y }")).save(folder / "model.so")

    def run(archive):
        """The output, or else the message."""
        (folder / "in.npz").write_bytes(archive)
        arguments = [COMMAND, "run", "model.so", "--threads", "1", "-i", "in.npz", "-o", "out.npz"]
        result = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, timeout=60)
        assert result.returncode in (0, 1), result.stderr
        if result.returncode == 1:
            return result.stderr
        with np.load(folder / "out.npz") as outputs:
            (output,) = outputs.values()
        return output

    return run


class Pipe(io.BytesIO):
    """An archive that is written to one has its sizes after each member."""

    def tell(self):
        raise OSError


def zipped(array, method=zipfile.ZIP_STORED, kind=io.BytesIO, comment=b""):
    with (
        zipfile.ZipFile(file := kind(), "w", method) as archive,
        archive.open("x.npy", "w", force_zip64=True) as member,
    ):
        archive.comment = comment
        np.save(member, array)
    return file.getvalue()


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("form", [{}, {"kind": Pipe}, {"comment": b"a comment"}])
@pytest.mark.parametrize("zip64", [False, True])
def test_forms_of_archive(negate, monkeypatch, method, form, zip64):
    with monkeypatch.context() as patch:
        if zip64:
            # Every size and offset then has 64 bits, as in the files that the command writes.
            patch.setattr(zipfile, "ZIP64_LIMIT", -1)
        archive = zipped(X, method, **form)
    np.testing.assert_array_equal(negate(archive), -X, strict=True)


def test_another_compression_is_named(negate):
    assert "compressed with a method other than deflate" in negate(zipped(X, zipfile.ZIP_BZIP2))


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_damage_never_changes_the_numbers(negate, method):
    whole, choose = zipped(X[:64], method), random.Random(0)
    assert "damaged or cut short" in negate(whole[:-30])
    refused = 0
    for position in choose.sample(range(len(whole)), 40):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << choose.randrange(8)
        if isinstance(result := negate(damaged), str):
            refused += 1
        else:
            np.testing.assert_array_equal(result, -X[:64], f"byte {position}", strict=True)
    assert refused > 20
