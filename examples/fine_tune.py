"""Fine-tunes the last two blocks of distilgpt2 (Hugging Face) on the source of Python's standard library.

pip install transformers
torchrun --nproc-per-node 2 examples/fine_tune.py --hook RATE:bits=0.3
"""

import corpus
import torch
import training
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

NAME = "distilbert/distilgpt2"
CONTEXT = 64
TOKENS_A_RANK = 512
CHARACTERS = 1_000_000


class Pretrained(nn.Module):
    """Knows only the tokens in `vocabulary`: scoring all 50,257 would double the cost of a step."""

    def __init__(self, vocabulary: Tensor) -> None:
        super().__init__()
        self.body = AutoModel.from_pretrained(NAME, attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0)
        self.body.wte = nn.Embedding.from_pretrained(self.body.wte.weight[vocabulary])
        self.body.requires_grad_(False)
        self.body.h[-2:].requires_grad_(True)
        self.body.ln_f.requires_grad_(True)

    def forward(self, text: Tensor) -> Tensor:
        return self.body(text, use_cache=False).last_hidden_state @ self.body.wte.weight.T


def workload() -> training.Workload:
    """14.2 million trained parameters."""
    tokens = AutoTokenizer.from_pretrained(NAME).encode(corpus.text()[:CHARACTERS], verbose=False)
    vocabulary, renumbered = torch.tensor(tokens).unique(return_inverse=True)
    train, held_out = corpus.split(renumbered, CONTEXT, held_out=96)
    return training.Workload(
        model=lambda: Pretrained(vocabulary),
        train=train,
        held_out=held_out,
        batch=TOKENS_A_RANK // CONTEXT,
        steps=80,
        learning_rates={"adamw": 3e-3},
        evaluations=2,
    )


if __name__ == "__main__":
    training.main(workload)
