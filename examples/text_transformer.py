"""Trains a small byte-level transformer on Python's own help topics.

torchrun --nproc-per-node 2 examples/text_transformer.py --hook RATE:bits=1.5
"""

from pydoc_data.topics import topics

import torch
import training
from torch import Tensor, nn
from torch.nn import functional

CONTEXT = 32
WIDTH = 128
HEADS = 4


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH, bias=False))
        self.project = nn.Linear(WIDTH, WIDTH, bias=False)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 4 * WIDTH, bias=False),
            nn.ReLU(),
            nn.Linear(4 * WIDTH, WIDTH, bias=False),
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        query, key, value = self.attend(x).view(len(x), CONTEXT, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, attn_mask=mask)
        x = x + self.project(mixed.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class Transformer(nn.Module):
    """Positions enter as a penalty on distance (ALiBi), which a short run need not learn."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(256, WIDTH)
        nn.init.normal_(self.embed.weight, std=0.3)
        self.blocks = nn.ModuleList(Block() for _ in range(2))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256, bias=False))
        distance = torch.arange(CONTEXT)[:, None] - torch.arange(CONTEXT)
        slopes = 2.0 ** (1 - torch.arange(HEADS)).view(1, HEADS, 1, 1)
        self.mask = (-slopes * distance).masked_fill(distance < 0, -torch.inf)

    def forward(self, text: Tensor) -> Tensor:
        x = self.embed(text)
        for block in self.blocks:
            x = block(x, self.mask.to(x.device))
        return self.head(x)


def workload() -> training.Workload:
    text = "\n".join(topics[name] for name in sorted(topics))
    # Some topics quote others whole; a paragraph that came twice could leak into the held-out set.
    paragraphs = dict.fromkeys(" ".join(paragraph.split()) for paragraph in text.split("\n\n"))
    data = torch.tensor(list("\n".join(paragraphs).encode()))
    windows = data.unfold(0, CONTEXT + 1, CONTEXT + 1)
    held = torch.arange(len(windows)) % 32 == 0
    train, held_out = windows[~held], windows[held]
    return training.Workload(
        model=Transformer,
        train=(train[:, :-1], train[:, 1:]),
        held_out=(held_out[:, :-1], held_out[:, 1:]),
        batch=6,
        steps=500,
        learning_rate=3e-3,
        powersgd_learning_rate=2e-3,
    )


if __name__ == "__main__":
    training.main(workload)
