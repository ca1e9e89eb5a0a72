"""Random inputs."""

import torch

DTYPES = (torch.bfloat16, torch.float16, torch.float32)


def random_logits(shape: tuple[int, ...], dtype: torch.dtype, device: str) -> torch.Tensor:
    return (3 * torch.randn(shape, device=device)).to(dtype)


def random_ids(logits: torch.Tensor) -> torch.Tensor:
    return torch.randint(logits.shape[-1], logits.shape[:-1], device=logits.device)


def at_offset(tensor: torch.Tensor, offset: int) -> torch.Tensor:
    """A copy that starts `offset` elements into its storage, with NaN on both sides of every row."""
    padded = tensor.new_full((*tensor.shape[:-1], tensor.shape[-1] + 16), torch.nan)
    return padded[..., offset : offset + tensor.shape[-1]].copy_(tensor)


def random_linear(
    rows: tuple[int, ...], hidden_size: int, vocabulary: int, dtype: torch.dtype, device: str
) -> list[torch.Tensor]:
    """Hidden states, weight, ids and bias, for logits with a spread of about 2."""
    hidden = torch.randn(*rows, hidden_size, device=device)
    weight = torch.randn(vocabulary, hidden_size, device=device) * 2 / hidden_size**0.5
    ids = torch.randint(vocabulary, rows, device=device)
    return [hidden.to(dtype), weight.to(dtype), ids, torch.randn(vocabulary, device=device).to(dtype)]
