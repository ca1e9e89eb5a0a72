"""One GRPO training step on a toy model with kiln_ops, checked against plain torch. Runs on a GPU or a CPU."""

import copy

import torch
from torch import nn

import kiln_ops

PROMPTS, GROUP, TOKENS, HIDDEN, VOCABULARY = 2, 4, 24, 128, 8191
TEMPERATURE, CLIP, KL_WEIGHT = 0.8, 0.2, 0.05


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Embedding(VOCABULARY, HIDDEN), nn.Linear(HIDDEN, HIDDEN), nn.GELU())
        self.head = nn.Linear(HIDDEN, VOCABULARY, bias=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.body(tokens))


def grpo_loss(ratio: torch.Tensor, kl: torch.Tensor, advantages: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    gain = torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
    return ((KL_WEIGHT * kl - gain) * mask).sum() / mask.sum()


def terms_with_kiln_ops(
    policy: Model, old: Model, ref: Model, tokens: torch.Tensor, mask: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    ids = tokens[:, 1:]
    with torch.no_grad():
        old_logp = kiln_ops.linear_logp(old.body(tokens[:, :-1]), old.head.weight, ids, temperature=TEMPERATURE)
        ref_logits = ref(tokens)
    return kiln_ops.ratio_kl(policy(tokens)[:, :-1], ref_logits[:, :-1], ids, mask, old_logp, temperature=TEMPERATURE)


def terms_with_torch(
    policy: Model, old: Model, ref: Model, tokens: torch.Tensor, mask: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    def logp(model: Model) -> torch.Tensor:
        logits = model(tokens)[:, :-1].float() / TEMPERATURE
        return logits.log_softmax(-1).gather(-1, tokens[:, 1:, None]).squeeze(-1)

    with torch.no_grad():
        old_logp, ref_logp = logp(old), logp(ref)
    policy_logp = logp(policy)
    d = (ref_logp - policy_logp) * mask
    return ((policy_logp - old_logp) * mask).exp(), d.expm1() - d


def main() -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    ref = Model().to(device)
    old = copy.deepcopy(ref)
    start = copy.deepcopy(ref)
    with torch.no_grad():
        for model in (old, start):
            model.head.weight += 0.03 * torch.randn_like(model.head.weight)

    # Stand-ins for sampled completions, their lengths and their rewards.
    tokens = torch.randint(VOCABULARY, (PROMPTS * GROUP, TOKENS), device=device)
    mask = torch.arange(TOKENS - 1, device=device) < torch.randint(8, TOKENS, (PROMPTS * GROUP, 1), device=device)
    rewards = torch.rand(PROMPTS, GROUP, device=device)
    advantages = ((rewards - rewards.mean(1, keepdim=True)) / rewards.std(1, keepdim=True)).view(-1, 1)

    outcomes = []
    for terms in (terms_with_kiln_ops, terms_with_torch):
        policy = copy.deepcopy(start)
        loss = grpo_loss(*terms(policy, old, ref, tokens, mask), advantages, mask)
        loss.backward()
        torch.optim.SGD(policy.parameters(), lr=0.1).step()
        print(f"{terms.__name__:<20} loss {loss.item():.6f}")
        outcomes.append([loss, *policy.parameters(), *(parameter.grad for parameter in policy.parameters())])
    torch.testing.assert_close(*outcomes, rtol=1e-4, atol=1e-6)
    print(f"The loss, the gradients and the new weights match on {device}.")


if __name__ == "__main__":
    main()
