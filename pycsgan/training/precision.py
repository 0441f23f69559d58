"""Mixed precision for training, where the hardware makes it faster."""

import torch


def fast_products(device: torch.device) -> torch.autocast:
    """Run the matrix products and convolutions of a block in bfloat16, if that is native.

    Emulated bfloat16 is many times slower than float32, so other devices stay in float32.
    """
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
