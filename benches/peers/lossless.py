"""Lossless peers, each set up as its makers advise for floats. All of them allocate their output."""

import tempfile
from pathlib import Path
from unittest import mock

import blosc2
import lmz
import lz4.block
import openzl.ext as zl
import torch
import zstandard
from method import Coder, Method, bytes_of
from pcodec import ChunkConfig, standalone
from safetensors.torch import save

# ZipNN decorates helpers that its byte interface never calls with this, which torch has dropped.
with mock.patch("torch.jit.script", lambda function: function, create=True):
    from zipnn import ZipNN


def zipnn(x: torch.Tensor, threads: int) -> Coder:
    coder = ZipNN(input_format="byte", bytearray_dtype=str(x.dtype).removeprefix("torch."), threads=threads)
    original, scratch = bytes_of(x), bytes_of(x.clone())
    return Coder(
        lambda: coder.compress(scratch.data),
        coder.decompress,
        restore=lambda: scratch.__setitem__(..., original),
    )


def openzl(x: torch.Tensor, threads: int) -> Coder:
    split = {
        torch.float32: zl.nodes.Float32Deconstruct,
        torch.bfloat16: zl.nodes.BFloat16Deconstruct,
        torch.float16: zl.nodes.Float16Deconstruct,
    }[x.dtype]
    compressor, encoder, decoder = zl.Compressor(), zl.CCtx(), zl.DCtx()
    compressor.select_starting_graph(
        split()(compressor, sign_frac=zl.graphs.Store()(compressor), exponent=zl.graphs.Huffman()(compressor))
    )
    words = bytes_of(x).view(f"u{x.element_size()}")

    def encode() -> bytes:
        encoder.ref_compressor(compressor)
        encoder.set_parameter(zl.CParam.FormatVersion, zl.MAX_FORMAT_VERSION)
        return encoder.compress([zl.Input(zl.Type.Numeric, words)])

    return Coder(encode, lambda frame: decoder.decompress(frame)[0].content.as_nparray())


def pcodec(x: torch.Tensor, threads: int) -> Coder:
    # It has no bfloat16, whose bits it models best as those of a float16.
    numbers, config = bytes_of(x).view(f"f{x.element_size()}"), ChunkConfig()
    return Coder(lambda: standalone.simple_compress(numbers, config), standalone.simple_decompress)


def lmzip_file(tensors: dict[str, torch.Tensor], threads: int) -> Coder:
    """It works on files, so its times include writing and reading them. It decodes to safetensors."""
    folder = tempfile.TemporaryDirectory()
    Path(folder.name, "in.safetensors").write_bytes(save(tensors))

    def encode() -> Path:
        lmz.compress(f"{folder.name}/in.safetensors", f"{folder.name}/packed.lmz", workers=threads)
        return Path(folder.name, "packed.lmz")

    def decode(archive: Path) -> bytes:
        lmz.decompress(str(archive), f"{folder.name}/out.safetensors", workers=threads, overwrite=True)
        return Path(folder.name, "out.safetensors").read_bytes()

    return Coder(encode, decode, lambda archive: archive.stat().st_size)


def lmzip(x: torch.Tensor, threads: int) -> Coder:
    coder = lmzip_file({"x": x}, threads)
    return Coder(coder.encode, lambda archive: memoryview(coder.decode(archive))[-x.nbytes :], coder.size)


def blosc(x: torch.Tensor, threads: int) -> Coder:
    data, width = bytes_of(x), x.element_size()
    encoding = blosc2.CParams(codec=blosc2.Codec.ZSTD, clevel=1, typesize=width, nthreads=threads)
    decoding = blosc2.DParams(nthreads=threads)
    return Coder(
        lambda: blosc2.compress2(data, cparams=encoding),
        lambda frame: blosc2.decompress2(frame, dparams=decoding),
    )


def zstd(x: torch.Tensor, threads: int) -> Coder:
    encoder, data = zstandard.ZstdCompressor(level=1, threads=threads if threads > 1 else 0), bytes_of(x)
    return Coder(lambda: encoder.compress(data.data), zstandard.ZstdDecompressor().decompress)


def lz4_block(x: torch.Tensor, threads: int) -> Coder:
    data = bytes_of(x)
    return Coder(lambda: lz4.block.compress(data), lz4.block.decompress)


PEERS: dict[str, Method] = {
    "ZipNN": zipnn,
    "OpenZL": openzl,
    "lmzip": lmzip,
    "pcodec": pcodec,
    "Blosc2 with zstd": blosc,
    "zstd": zstd,
    "lz4": lz4_block,
}
