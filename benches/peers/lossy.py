"""Lossy peers: casts, quantisers and top-k."""

import functools
import tempfile
from typing import Any

import gguf
import numpy as np
import piquant
import piquant.torch
import torch
from method import Coder, Method, nbytes

FBGEMM_BLOCK = 256


def torch_cast(dtype: torch.dtype) -> Method:
    """Casts into ready tensors, with no scale and no checksum."""

    def coder(x: torch.Tensor, threads: int) -> Coder:
        narrow, out = torch.ones_like(x, dtype=dtype), torch.ones_like(x)
        return Coder(lambda: narrow.copy_(x), out.copy_, nbytes)

    return coder


def numpy_cast(dtype: Any) -> Method:
    """Casts into ready arrays, with no scale and no checksum."""

    def coder(x: torch.Tensor, threads: int) -> Coder:
        values = x.numpy()
        narrow, out = np.ones_like(values, dtype), np.ones_like(values)

        def cast(source: Any, target: Any) -> Any:
            np.copyto(target, source, casting="unsafe")
            return target

        return Coder(lambda: cast(values, narrow), lambda narrow: cast(narrow, out), nbytes)

    return coder


def in_rows(x: torch.Tensor, width: int) -> torch.Tensor:
    """Padded with zeros to whole rows."""
    padding = -x.numel() % width
    flat = x.reshape(-1)
    return (torch.nn.functional.pad(flat, (0, padding)) if padding else flat).view(-1, width)


def fbgemm(x: torch.Tensor, threads: int) -> Coder:
    rows, ops = in_rows(x, FBGEMM_BLOCK), torch.ops.quantized
    return Coder(lambda: ops.embedding_bag_byte_prepack(rows), ops.embedding_bag_byte_unpack, nbytes)


@functools.cache
def piquant_context(threads: int) -> Any:
    return piquant.Context(threads)


def pi_quant(x: torch.Tensor, threads: int) -> Coder:
    """Into ready tensors. Finding the tensor's one scale is part of encoding, as it is for the others."""
    context, codes, out = piquant_context(threads), torch.ones_like(x, dtype=torch.uint8), torch.ones_like(x)
    wide, narrow, count = piquant.DataType.F32, piquant.DataType.UINT8, x.numel()

    def encode() -> tuple[float, int]:
        grid = piquant.torch.compute_quant_params(x, dtype=torch.uint8, ctx=context)
        context.quantize_ptr(
            x.data_ptr(), wide, codes.data_ptr(), narrow, count, *grid, piquant.RoundMode.NEAREST
        )
        return grid

    def decode(grid: tuple[float, int]) -> torch.Tensor:
        context.dequantize_ptr(
            codes.data_ptr(), narrow, out.data_ptr(), wide, count, *grid, piquant.ReduceOp.SET
        )
        return out

    return Coder(encode, decode, lambda _: count + 8)


def gguf_blocks(name: str) -> Method:
    def coder(x: torch.Tensor, threads: int) -> Coder:
        kind, rows = gguf.GGMLQuantizationType[name], in_rows(x, 32).numpy()
        return Coder(lambda: gguf.quantize(rows, kind), lambda blocks: gguf.dequantize(blocks, kind), nbytes)

    return coder


def torch_topk(x: torch.Tensor, threads: int) -> Coder:
    """The top 1%, unsorted. Its size counts 32-bit indices."""
    flat, count = x.reshape(-1), max(1, round(x.numel() / 100))

    def encode() -> tuple[torch.Tensor, torch.Tensor]:
        indices = flat.abs().topk(count, sorted=False).indices
        return indices, flat[indices]

    return Coder(encode, lambda kept: torch.zeros_like(flat).scatter_(0, *kept), lambda _: 8 * count)


def nncodec(x: torch.Tensor, threads: int) -> Coder:
    """The reference software of ISO/IEC 15938-17, at a step that spends about four bits a value."""
    # It loads data sets and models as it is imported, which the other contests need not wait for.
    from nncodec.tensor import decode, encode

    # It takes a vector for a bias, which gets a step of its own.
    folder, values = tempfile.TemporaryDirectory(), np.atleast_2d(x.numpy())
    # Its step doubles for every four of `qp`.
    qp = round(4 * np.log2(max(float(x.square().mean().sqrt()), 1e-9) / 8))
    return Coder(lambda: encode(values, {"qp": qp, "results": folder.name}), decode)
