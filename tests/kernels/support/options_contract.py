"""What the options of `logp` and `linear_logp` promise on every back end.

Both contracts need the fixtures `backend`, `device` and `dtype`.
"""

import random
from typing import Any

import pytest
import torch

import kiln_ops
from support import exact
from support.checks import as_tuple, check_head, check_logp, draw_ids, draw_options, size_near
from support.inputs import at_offset, random_ids, random_linear, random_logits
from support.linear_contract import HIDDEN_SIZE, slice_small_inputs

# Where a row kernel's work divides: a vector, an edge, a block of Triton, and the native kernels' steps and pieces.
ROW_BOUNDARIES = (4, 8, 36, 72, 512, 1024, 2048, 4096, 4096 + 36, 8192, 8192 + 72, 16384, 16384 + 72, 3 * 8192 + 72)
# Where a head's columns divide: the tiles of Triton and of Hopper, and the slices of the backward pass.
HEAD_COLUMN_BOUNDARIES = (8, 128, 192, 200, 256, 384, 576)


class _OptionsContract:
    """The promises that both operators make. `source` is the logits, or the hidden states, weight and bias."""

    @pytest.fixture(autouse=True)
    def _setting(self, backend: str, device: str, dtype: torch.dtype, monkeypatch: pytest.MonkeyPatch) -> None:
        self.backend, self.device, self.dtype = backend, device, dtype
        slice_small_inputs(monkeypatch)

    def inputs(self, *rows: int, vocabulary: int = 301) -> tuple[list[torch.Tensor], torch.Tensor]:
        raise NotImplementedError

    def call(self, source: list[torch.Tensor], ids: torch.Tensor, **options: Any) -> Any:
        raise NotImplementedError

    def check(self, source: list[torch.Tensor], ids: torch.Tensor, **options: Any) -> None:
        raise NotImplementedError

    def exact_logits(self, source: list[torch.Tensor]) -> torch.Tensor:
        return source[0] if len(source) == 1 else exact.head_logits(*source)

    def run(self, source: list[torch.Tensor], ids: torch.Tensor, **options: Any) -> list[torch.Tensor]:
        """Return the results, and then the gradients of their sum."""
        leaves = [tensor.detach().requires_grad_() for tensor in source]
        results = as_tuple(self.call(leaves, ids, **options))
        return [*results, *torch.autograd.grad(sum(result.sum() for result in results), leaves)]

    def temperatures(self, *rows: int) -> torch.Tensor:
        return 0.6 + torch.rand(rows, device=self.device)

    def test_entropy(self) -> None:
        source, ids = self.inputs(2, 3)
        ids[0, 1] = -100
        self.check(source, ids, return_entropy=True, temperature=0.8)

    def test_asking_for_the_entropy_changes_no_bit_of_logp(self) -> None:
        source, ids = self.inputs(12, vocabulary=1100)
        assert torch.equal(self.call(source, ids, return_entropy=True)[0], self.call(source, ids))

    def test_either_result_alone_has_its_gradient(self) -> None:
        source, ids = self.inputs(3)
        first = source[0].requires_grad_()
        logp, entropy = self.call(source, ids, return_entropy=True)
        alone = [torch.autograd.grad(result.sum(), first, retain_graph=True)[0] for result in (logp, entropy)]
        both = torch.autograd.grad(logp.sum() + entropy.sum(), first)[0]
        exact.assert_near(both, alone[0].double() + alone[1].double(), 3)
        assert alone[1].abs().sum() > 0

    @pytest.mark.parametrize("softcap", [2.0, 30.0, 1e6])
    def test_softcap(self, softcap: float) -> None:
        self.check(*self.inputs(5), softcap=softcap, temperature=0.7)

    def test_a_temperature_for_each_token(self) -> None:
        self.check(*self.inputs(2, 3), temperature=self.temperatures(3, 2).T)

    def test_a_temperature_for_each_sequence(self) -> None:
        self.check(*self.inputs(2, 3), temperature=self.temperatures(2, 1).double())

    def test_a_temperature_out_of_range_gives_nan_unless_its_row_is_ignored(self) -> None:
        source, ids = self.inputs(5)
        ids[3] = -100
        temperature = torch.tensor([0, -1, torch.nan, 0, 1], device=self.device)
        assert self.call(source, ids, temperature=temperature).isnan().tolist() == [True] * 3 + [False] * 2

    def test_several_ids_may_repeat_or_be_ignored(self) -> None:
        source, _ = self.inputs(2, 2)
        ids = torch.tensor([[[0, 300, 7, 192, 191], [9, 9, 4, 9, 9]], [[-100, 3, -100, 3, 1], [-100] * 5]])
        options = {"return_entropy": True, "softcap": 6.0, "temperature": self.temperatures(2, 2)}
        self.check(source, ids.to(self.device), **options)

    @pytest.mark.parametrize("count", [1, 33, 1024, 1025])
    def test_many_ids(self, count: int) -> None:
        """The compiled kernels give 32 ids to a warp at a time, and leave more than 1024 to torch."""
        source, _ = self.inputs(3)
        ids = torch.randint(301, (3, count), device=self.device)
        ids[1, :-1] = ids[2] = -100
        leaves = [tensor.requires_grad_() for tensor in source]
        together, alone = self.call(source, ids), self.call(source, ids[:, -1])
        torch.testing.assert_close(together[:, -1], alone)
        last = [torch.autograd.grad(x.sum(), leaves[0], retain_graph=True)[0] for x in (together[:, -1], alone)]
        exact.assert_near(last[0], last[1].double(), 2)
        gradient = torch.autograd.grad(together.mean(1).sum(), leaves[0])[0]
        leaves64 = [exact.leaf(tensor) for tensor in source]
        expected = exact.logp_and_entropy(self.exact_logits(leaves64), ids)[0]
        exact.assert_values(together, expected, 5e-5)
        exact.assert_near(gradient, torch.autograd.grad(expected.mean(1).sum(), leaves64[0])[0], 3)

    def test_an_ignore_index_that_is_a_column_among_several_ids(self) -> None:
        source, _ = self.inputs(2)
        ids = torch.tensor([[5, 9, 5], [5, 5, 5]], device=self.device)
        expected = self.run(source, ids.masked_fill(ids == 5, -100), return_entropy=True)
        torch.testing.assert_close(self.run(source, ids, ignore_index=5, return_entropy=True), expected, rtol=0, atol=0)

    def test_the_difference_of_two_ids(self) -> None:
        """The upstream gradients cancel, so only the two columns have a gradient."""
        source, _ = self.inputs(2)
        ids, leaves64 = torch.tensor([[5, 9], [300, 0]], device=self.device), [exact.leaf(x) for x in source]
        result = self.call([source[0].requires_grad_(), *source[1:]], ids)
        expected = exact.logp_and_entropy(self.exact_logits(leaves64), ids)[0]
        (result.diff().sum() + expected.diff().sum()).backward()
        exact.assert_near(source[0].grad, leaves64[0].grad, 2)

    def test_one_bad_id_among_several_spoils_no_other(self) -> None:
        source, _ = self.inputs(2)
        ids = torch.tensor([[5, 301, -1], [5, 6, 7]], device=self.device)
        result = self.call([source[0].requires_grad_(), *source[1:]], ids)
        assert result.isnan().tolist() == [[False, True, True], [False] * 3]
        assert torch.autograd.grad(result[:, 0].sum(), source[0], retain_graph=True)[0].isfinite().all()
        assert torch.autograd.grad(result.sum(), source[0])[0].isnan().any(1).tolist() == [True, False]

    def test_no_rows_with_every_option(self) -> None:
        source, ids = self.inputs(2, 0)
        options = {"return_entropy": True, "softcap": 6.0, "temperature": self.temperatures(2, 0)}
        logp, entropy, *gradients = self.run(source, ids.new_empty((2, 0, 3)), **options)
        assert (logp.shape, entropy.shape) == ((2, 0, 3), (2, 0))
        assert not any(gradient.any() for gradient in gradients)

    def test_one_row_with_no_leading_dimension(self) -> None:
        source, _ = self.inputs()
        self.check(source, torch.tensor([4, 300, 4], device=self.device), return_entropy=True)


class LogpOptionsContract(_OptionsContract):
    def inputs(self, *rows: int, vocabulary: int = 301) -> tuple[list[torch.Tensor], torch.Tensor]:
        logits = random_logits((*rows, vocabulary), self.dtype, self.device)
        return [logits], random_ids(logits)

    def call(self, source: list[torch.Tensor], ids: torch.Tensor, **options: Any) -> Any:
        return kiln_ops.logp(source[0], ids, backend=self.backend, **options)

    def check(self, source: list[torch.Tensor], ids: torch.Tensor, **options: Any) -> None:
        check_logp(source[0], ids, backend=self.backend, **options)

    @pytest.mark.parametrize("boundary", ROW_BOUNDARIES)
    def test_random_calls_around_each_boundary(self, boundary: int) -> None:
        draw = random.Random(boundary)
        for vocabulary in (boundary - 1, boundary, boundary + 1, size_near(draw, [boundary])):
            logits = at_offset(self.inputs(2, vocabulary=vocabulary)[0][0], draw.randrange(8))
            ids = draw_ids(draw, 2, vocabulary, self.device)
            self.check([logits], ids, **draw_options(draw, 2, self.device))

    @pytest.mark.parametrize("softcap", [None, 6.0])
    def test_the_entropy_of_extreme_logits(self, softcap: float | None) -> None:
        (logits,), _ = self.inputs(4, vocabulary=9000)
        logits[0, :8500] = logits[1, 1:] = -torch.inf
        logits[2, 10:] = torch.finfo(self.dtype).min
        logits[3, 7] = 40
        self.check([logits], torch.tensor([8600, 0, 7, 7], device=self.device), return_entropy=True, softcap=softcap)

    def test_the_entropy_has_the_same_bits_in_any_batch_and_at_any_address(self) -> None:
        (logits,), ids = self.inputs(3, vocabulary=9008)
        options = {"return_entropy": True, "softcap": 6.0}
        together = self.run([logits], ids, **options)
        for row in range(3):
            alone = self.run([at_offset(logits[row], row)], ids[row], **options)
            assert all(torch.equal(own, shared[row]) for own, shared in zip(alone, together, strict=True))

    @pytest.mark.parametrize("several_ids", [False, True])
    @pytest.mark.parametrize("in_place", [False, True])
    @pytest.mark.parametrize(
        "index",
        [(), (slice(None), slice(None, -1)), (slice(1, None), slice(-3, -1), slice(None), slice(5, 290))],
        ids=["whole", "all but the last token", "three axes"],
    )
    def test_the_gradient_of_a_sliced_tensor(self, index: tuple[slice, ...], in_place: bool, several_ids: bool) -> None:
        (leaf,), _ = self.inputs(3, 4, 2)
        logits, leaf64 = leaf.requires_grad_().clone(), exact.leaf(leaf)
        ids = random_ids(logits[index])
        ids = torch.stack([ids, ids // 2], dim=-1) if several_ids else ids
        logp, entropy = self.call(
            [logits[index] if index else logits], ids, return_entropy=True, inplace_backward=in_place
        )
        (gradient,) = torch.autograd.grad(logp.sum() + entropy.sum(), logits)
        sum(result.sum() for result in exact.logp_and_entropy(leaf64[index], ids)).backward()
        exact.assert_rounded(gradient, leaf64.grad, atol=5e-6)
        assert (gradient.data_ptr() == logits.data_ptr()) == in_place
        assert torch.equal(logits, leaf) != in_place

    @pytest.mark.parametrize("view", ["expanded", "strided vocabulary"])
    def test_backward_in_place_on_a_view_that_kernels_cannot_write(self, view: str) -> None:
        (logits,), _ = self.inputs(1, 3)
        logits = logits.expand(2, -1, -1) if view == "expanded" else logits[..., ::2]
        self.check([logits], random_ids(logits), inplace_backward=True)


class HeadOptionsContract(_OptionsContract):
    row_boundaries: tuple[int, ...] = (1, 16, 64, 128, 256)  # a warp's rows, and the tiles

    def inputs(self, *rows: int, vocabulary: int = 301) -> tuple[list[torch.Tensor], torch.Tensor]:
        hidden, weight, ids, bias = random_linear(rows, HIDDEN_SIZE, vocabulary, self.dtype, self.device)
        return [hidden, weight, bias], ids

    def call(self, source: list[torch.Tensor], ids: torch.Tensor, **options: Any) -> Any:
        return kiln_ops.linear_logp(*source[:2], ids, source[2], backend=self.backend, **options)

    def check(self, source: list[torch.Tensor], ids: torch.Tensor, **options: Any) -> None:
        check_head(*source[:2], ids, source[2], backend=self.backend, **options)

    @pytest.mark.parametrize("boundary", HEAD_COLUMN_BOUNDARIES)
    def test_random_calls_around_each_boundary(self, boundary: int) -> None:
        draw = random.Random(boundary)
        for vocabulary in (boundary - 1, boundary, boundary + 1, size_near(draw, [boundary])):
            rows = size_near(draw, self.row_boundaries)
            source, _ = self.inputs(rows, vocabulary=vocabulary)
            method = {name: draw.random() < 0.4 for name in ("keep_logits", "skip_ignored")}
            ids = draw_ids(draw, rows, vocabulary, self.device)
            self.check(source, ids, **method, **draw_options(draw, rows, self.device))

    @pytest.mark.parametrize("keep_logits", [False, True])
    def test_a_vocabulary_that_leaves_one_odd_column(self, keep_logits: bool) -> None:
        for rows in self.row_boundaries:
            source, ids = self.inputs(rows + 1, vocabulary=201)
            ids[::2] = 200
            self.check(source, ids, keep_logits=keep_logits)

    def test_the_entropy_with_forbidden_tokens(self) -> None:
        source, ids = self.inputs(5)
        source[2][:280] = -torch.inf
        self.check(source, 280 + ids % 20, return_entropy=True)

    def test_kept_logits_with_a_temperature_for_each_token(self) -> None:
        self.check(*self.inputs(5), temperature=self.temperatures(5), keep_logits=True)

    @pytest.mark.parametrize("options", [{}, {"keep_logits": True}, {"return_entropy": True}], ids=str)
    def test_an_fp32_weight_is_not_rounded(self, options: dict[str, bool]) -> None:
        (hidden, _, bias), ids = self.inputs(7)
        weight = random_linear((), HIDDEN_SIZE, 301, torch.float32, self.device)[1]
        self.check([hidden, weight, bias], ids, **options)

    @pytest.mark.parametrize("skip_ignored", [False, True])
    @pytest.mark.parametrize(
        "options", [{}, {"keep_logits": True}, {"keep_logits": True, "return_entropy": True}], ids=str
    )
    def test_a_nan_in_an_ignored_row_harms_nothing(self, options: dict[str, bool], skip_ignored: bool) -> None:
        source, ids = self.inputs(6)
        ids[::2] = -100
        clean = self.run(source, ids, skip_ignored=skip_ignored, **options)
        source[0][0], source[0][2, 5] = torch.nan, torch.inf
        torch.testing.assert_close(self.run(source, ids, skip_ignored=skip_ignored, **options), clean, rtol=0, atol=0)

    @pytest.mark.parametrize("keep_logits", [False, True])
    def test_a_nan_in_a_row_that_counts_reaches_the_weight(self, keep_logits: bool) -> None:
        source, ids = self.inputs(3)
        source[0][1, 5] = torch.nan
        logp, _, grad_weight, _ = self.run(source, ids, keep_logits=keep_logits)
        assert logp.isnan().tolist() == [False, True, False]
        assert grad_weight.isnan().all()

    def test_skipping_every_row(self) -> None:
        source, ids = self.inputs(3)
        results = self.run(source, torch.full_like(ids, -100), skip_ignored=True, return_entropy=True)
        assert not any(result.any() for result in results)
