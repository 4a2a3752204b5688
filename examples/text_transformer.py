"""Trains a small byte-level transformer on the source of Python's standard library.

torchrun --nproc-per-node 2 examples/text_transformer.py --hook RATE:bits=1.5
"""

from collections.abc import Mapping

import corpus
import torch
import training
from torch import Tensor, nn
from torch.nn import functional

CONTEXT = 32
TOKENS_A_RANK = 512
HEADS = 4


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width, bias=False))
        self.project = nn.Linear(width, width, bias=False)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width, bias=False),
            nn.ReLU(),
            nn.Linear(4 * width, width, bias=False),
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        query, key, value = self.attend(x).view(len(x), CONTEXT, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, attn_mask=mask)
        x = x + self.project(mixed.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class Transformer(nn.Module):
    """Positions enter as a penalty on distance (ALiBi), which a short run need not learn."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(256, width)
        nn.init.normal_(self.embed.weight, std=0.3)
        self.blocks = nn.ModuleList(Block(width) for _ in range(blocks))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 256, bias=False))
        distance = torch.arange(CONTEXT)[:, None] - torch.arange(CONTEXT)
        slopes = 2.0 ** (1 - torch.arange(HEADS)).view(1, HEADS, 1, 1)
        self.mask = (-slopes * distance).masked_fill(distance < 0, -torch.inf)

    def forward(self, text: Tensor) -> Tensor:
        x = self.embed(text)
        for block in self.blocks:
            x = block(x, self.mask.to(x.device))
        return self.head(x)


def sized(width: int, blocks: int, steps: int, learning_rates: Mapping[str, float]) -> training.Workload:
    tokens = torch.frombuffer(bytearray(corpus.text().encode()), dtype=torch.uint8)
    train, held_out = corpus.split(tokens, CONTEXT, held_out=768)
    return training.Workload(
        model=lambda: Transformer(width, blocks),
        train=train,
        held_out=held_out,
        batch=TOKENS_A_RANK // CONTEXT,
        steps=steps,
        learning_rates=learning_rates,
    )


def small() -> training.Workload:
    """460,000 parameters."""
    return sized(128, blocks=2, steps=500, learning_rates={"adamw": 3.5e-3, "sgd": 0.2, "muon": 8e-3})


def large() -> training.Workload:
    """1.7 million parameters."""
    return sized(256, blocks=2, steps=400, learning_rates={"adamw": 2e-3})


def tuning() -> training.Workload:
    """A shape that no reported run has, on which the hook's defaults are chosen."""
    return sized(96, blocks=2, steps=300, learning_rates={"adamw": 5e-3, "sgd": 0.2, "muon": 8e-3})


if __name__ == "__main__":
    training.main(small)
