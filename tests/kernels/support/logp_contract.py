"""What `logp` promises on every back end. Needs the fixtures `backend`, `device` and `dtype`."""

from collections.abc import Callable

import pytest
import torch

import kiln_ops
from support import exact
from support.inputs import at_offset, random_ids, random_logits
from support.launches import kernel_name

VIEWS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "all but the last token": lambda x: x[:, :, :-1],
    "part of the vocabulary": lambda x: x[..., 3:-2],
    "every axis sliced": lambda x: x[1:, ::2, 1:4],
    "leading axes swapped": lambda x: x.transpose(0, 2),
    "strided vocabulary": lambda x: x[..., ::2],
    "expanded": lambda x: x[:1].expand(2, -1, -1, -1),
    "one row": lambda x: x[1, 1, 1],
}


class LogpContract:
    @pytest.fixture(autouse=True)
    def _setting(self, backend: str, device: str, dtype: torch.dtype, launches: list[str]) -> None:
        self.backend, self.device, self.dtype, self.launches = backend, device, dtype, launches

    def logits(self, *shape: int) -> torch.Tensor:
        return random_logits(shape, self.dtype, self.device)

    def run(self, logits: torch.Tensor, ids: torch.Tensor, **options: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the result and the gradient of its sum."""
        logits = logits.detach().requires_grad_()
        result = kiln_ops.logp(logits, ids, backend=self.backend, **options)
        return result, torch.autograd.grad(result.sum(), logits)[0]

    def check(self, logits: torch.Tensor, ids: torch.Tensor, temperature: float = 1.0) -> None:
        logits, logits64 = logits.detach().requires_grad_(), exact.leaf(logits)
        upstream = torch.rand(ids.shape, device=self.device) * 2 - 1
        self.launches.clear()
        result = kiln_ops.logp(logits, ids, temperature=temperature, backend=self.backend)
        expected = exact.logp(logits64, ids, temperature)
        result.backward(upstream)
        expected.backward(upstream.double())
        exact.assert_values(result, expected)
        exact.assert_rounded(logits.grad, logits64.grad)
        assert self.launches == [kernel_name(self.backend, step) for step in ("row_stats", "logits_grad")]

    @pytest.mark.parametrize("vocabulary", [1, 7, 79, 80, 1000, 8271, 32000, 50257])
    def test_matches_fp64(self, vocabulary: int) -> None:
        logits = self.logits(3, vocabulary)
        ids = random_ids(logits)
        ids[0], ids[1] = 0, vocabulary - 1
        self.check(logits, ids)

    @pytest.mark.parametrize("temperature", [0.6, 2])
    def test_temperature(self, temperature: float) -> None:
        logits = self.logits(3, 5001)
        self.check(logits, random_ids(logits), temperature)

    @pytest.mark.parametrize("view", VIEWS)
    def test_views(self, view: str) -> None:
        logits = VIEWS[view](self.logits(3, 3, 4, 203))
        self.check(logits, random_ids(logits))

    def test_more_strided_axes_than_kernels_take(self) -> None:
        logits = self.logits(*[2] * 7, 9).permute(6, 5, 4, 3, 2, 1, 0, 7)
        exact.assert_values(
            kiln_ops.logp(logits, ids := random_ids(logits), backend=self.backend), exact.logp(logits, ids)
        )

    def test_strided_int32_ids(self) -> None:
        logits = self.logits(2, 4, 100)
        self.check(logits[:, :-1], random_ids(logits).int()[:, 1:])

    def test_minus_infinity(self) -> None:
        logits = self.logits(4, 20000)
        logits[0, :19000] = logits[1, 100:] = logits[2, ::2] = logits[3, 5] = -torch.inf
        self.check(logits, torch.tensor([19500, 3, 1, 5], device=self.device))

    def test_extreme_logits(self) -> None:
        logits = self.logits(3, 3000)
        lowest = torch.finfo(self.dtype).min
        logits[0] += 20000
        logits[1] = logits[2, 10:] = lowest
        self.check(logits, torch.tensor([7, 7, 7], device=self.device))

    def test_a_row_with_no_distribution_is_nan_and_spoils_no_other(self) -> None:
        logits = self.logits(4, 3000)
        logits[0] = -torch.inf
        logits[1, 1500], logits[2, 1500] = torch.nan, torch.inf
        result, grad = self.run(logits, torch.full((4,), 7, device=self.device))
        assert result.isnan().tolist() == grad.isnan().any(1).tolist() == [True, True, True, False]

    @pytest.mark.parametrize("ignore_index", [-100, 5])
    def test_an_ignored_row_gives_zeros_whatever_it_holds(self, ignore_index: int) -> None:
        logits = self.logits(2, 3000)
        logits[0] = torch.nan
        ids = torch.tensor([ignore_index, 9], device=self.device)
        result, grad = self.run(logits, ids, ignore_index=ignore_index)
        assert result[0] == 0
        assert (grad[0] == 0).all()
        exact.assert_values(result[1], exact.logp(logits[1], ids[1]))

    def test_an_id_out_of_range_gives_nan(self) -> None:
        ids = torch.tensor([-1, 300, 2**32 + 1, -(2**63), 299], device=self.device)
        result, grad = self.run(self.logits(5, 300), ids)
        assert result.isnan().tolist() == grad.isnan().all(1).tolist() == [True] * 4 + [False]

    def test_a_row_left_out_of_the_loss_gets_no_gradient(self) -> None:
        logits = self.logits(2, 300).requires_grad_()
        kiln_ops.logp(logits, torch.tensor([-1, 4], device=self.device), backend=self.backend)[1].backward()
        assert (logits.grad[0] == 0).all()
        assert logits.grad[1, 4] > 0

    @pytest.mark.parametrize("shape", [(0,), (2, 0)])
    def test_no_rows(self, shape: tuple[int, ...]) -> None:
        logits = self.logits(*shape, 10)
        result, grad = self.run(logits, random_ids(logits))
        assert (result.shape, grad.shape) == (shape, logits.shape)

    @pytest.mark.parametrize("vocabulary", [8, 1032, 2048, 9001, 9008, 20000])
    def test_a_row_has_the_same_bits_in_any_batch_and_at_any_address(self, vocabulary: int) -> None:
        logits = self.logits(9, vocabulary)
        ids = random_ids(logits)
        result, grad = self.run(logits, ids)
        for row in range(9):
            alone, grad_alone = self.run(at_offset(logits[row], row), ids[row])
            assert torch.equal(alone, result[row])
            assert torch.equal(grad_alone, grad[row])
