import os

import torch
import torch._dynamo  # DDP and optimisers import it, which takes seconds: once here, not in every rank.

# Ranks are forked from this process, which must therefore start no OpenMP threads, and not CUDA.
torch.set_num_threads(1)
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
