"""Makes the tensors that docs/performance.md is measured on, from public models on Hugging Face.

pip install '.[dev]' timm transformers && python benches/make_inputs.py FOLDER

Each file is a part of one backward pass, on Python's help topics or on images of noise at every scale.
"""

import argparse
import pydoc_data.topics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def tokens(name: str) -> Tensor:
    """4 windows of 128 tokens."""
    text = "".join(pydoc_data.topics.topics.values())[:20_000]
    return torch.tensor(transformers.AutoTokenizer.from_pretrained(name).encode(text)[:512]).view(4, 128)


def gradients(model: torch.nn.Module, loss: Tensor, *prefixes: str) -> dict[str, Tensor]:
    loss.backward()
    named = model.named_parameters()
    return {name: p.grad for name, p in named if p.grad is not None and name.startswith(prefixes)}


def language_model(name: str, prefix: str, dtype: torch.dtype, autocast: bool = False) -> dict[str, Tensor]:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        loss = model.train()(batch := tokens(name), labels=batch).loss
    return gradients(model, loss, prefix)


def weights(name: str, prefix: str) -> dict[str, Tensor]:
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.bfloat16)
    return {key: tensor for key, tensor in model.state_dict().items() if key.startswith(prefix)}


def resnet() -> dict[str, Tensor]:
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).train()
    scales = (torch.randn(8, 3, side, side) for side in (7, 14, 28, 56, 112))
    images = torch.stack([torch.nn.functional.interpolate(it, 224, mode="bilinear") for it in scales]).mean(0)
    loss = torch.nn.functional.cross_entropy(model(images), torch.randint(1000, (8,)))
    return gradients(model, loss, "conv1", "bn1", "layer1", "layer2", "layer3.0.conv1")


def embedding() -> dict[str, Tensor]:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model: Any = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    loss = model.train()(tokens(name), labels=torch.tensor([0, 1, 0, 1])).loss
    whole = gradients(model, loss, "bert.embeddings.word_embeddings")
    return {name: gradient[:3000].clone() for name, gradient in whole.items()}


INPUTS: dict[str, Callable[[], dict[str, Tensor]]] = {
    "gpt2-f32": lambda: language_model("distilbert/distilgpt2", "transformer.h.3.", torch.float32),
    "resnet18-f32": resnet,
    "smollm-autocast-f32": lambda: language_model(SMOLLM, "model.layers.15.self_attn.", torch.float32, True),
    "smollm-bf16": lambda: language_model(SMOLLM, "model.layers.15.", torch.bfloat16),
    "smollm-weights-bf16": lambda: weights(SMOLLM, "layers.15."),
    "embedding-f32": embedding,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=INPUTS, default=list(INPUTS))
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for stem in args.only:
        torch.manual_seed(0)
        tensors = {name: tensor.contiguous() for name, tensor in INPUTS[stem]().items()}
        save_file(tensors, args.folder / f"{stem}.safetensors")
        print(f"{stem}: {len(tensors)} tensors, {sum(t.nbytes for t in tensors.values()) / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
