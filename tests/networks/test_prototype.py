from dataclasses import replace

import numpy as np
import pytest
import torch

from monai_fss.networks import Prototype, SupportSums
from monai_fss.networks.readouts import LEVEL_PENALTY, MAIN_PENALTY, solve_readouts
from monai_fss.networks.sums import hypercolumns

CHANNELS, GRID = (3, 4, 5, 6), 4


def supports(seed, count, labels=2):
    generator = torch.Generator().manual_seed(seed)
    levels = [torch.randn(count, channels, GRID, GRID, generator=generator) + 0.5 for channels in CHANNELS]
    return levels, (torch.rand(count, labels, 2 * GRID, 2 * GRID, generator=generator) > 0.6).float()


def summed(levels, masks, part=slice(None)):
    shown = masks[part].amax((2, 3)).sum(0)
    return SupportSums.of_views([level[part] for level in levels], masks[part], shown, shown, len(masks[part]))


def ridge_fit(tokens, targets, penalty):
    """Least squares on rows stacked over the penalty's, with a free intercept."""
    rows, size = tokens.shape
    design = np.block([[tokens, np.ones((rows, 1))], [np.sqrt(rows * penalty) * np.eye(size), np.zeros((size, 1))]])
    return design[:rows] @ np.linalg.lstsq(design, np.concatenate([targets, np.zeros(size)]))[0]


@pytest.mark.parametrize(("seed", "count"), [(0, 1), (1, 3), (2, 9)])
def test_responses_are_ridge_regressions_on_the_supports_tokens(seed, count):
    levels, masks = supports(seed, count)
    responses = Prototype.from_sums(summed(levels, masks))(hypercolumns(levels))[:, 1]
    tokens = [level.permute(0, 2, 3, 1).flatten(0, 2).double().numpy() for level in levels]
    tokens = [level / np.linalg.norm(level, axis=1, keepdims=True) for level in tokens]
    cells = [2 * masks[:, 1, row::2, column::2].flatten().numpy() - 1 for row in (0, 1) for column in (0, 1)]
    expected = [ridge_fit(np.hstack(tokens), cell, MAIN_PENALTY / count**0.5) for cell in cells]
    expected += [ridge_fit(level, np.mean(cells, 0), LEVEL_PENALTY / count**0.5) for level in tokens]
    np.testing.assert_allclose(responses[:, :8].transpose(0, 1).flatten(1), expected, atol=2e-3)


def test_many_sets_are_solved_at_once_and_each_says_how_well_it_fits():
    sets = [supports(seed, count) for seed, count in enumerate((1, 4, 30))]
    sums = [summed(*each) for each in sets]
    means = (
        torch.stack([getattr(each, name) / each.weight for each in sums]) for name in ("x", "xx", "y", "xy", "present")
    )
    solved = solve_readouts(*means, torch.tensor([1, 4, 30]), CHANNELS)
    for (levels, masks), weights, offsets, context in zip(sets, *solved, strict=True):
        tokens, count = hypercolumns(levels).flatten(0, 1).double().numpy(), len(masks)
        cells = np.array(
            [2 * masks[:, 1, row::2, column::2].flatten().numpy() - 1 for row in (0, 1) for column in (0, 1)]
        )
        fitted = np.array([ridge_fit(tokens, cell, MAIN_PENALTY / count**0.5) for cell in cells])
        np.testing.assert_allclose(weights[1, :4].numpy() @ tokens.T + offsets[1, :4, None].numpy(), fitted, atol=2e-3)
        explained = np.mean([np.cov(*pair, ddof=0)[0, 1] for pair in zip(fitted, cells, strict=True)]) / cells.var()
        np.testing.assert_allclose(context[1] ** 2, [1 / min(count, 20), masks[:, 1].mean(), 0, explained], atol=2e-3)
        for row, side in ((8, cells.mean(0) + 1), (12, 1 - cells.mean(0))):
            mean = side @ tokens[:, : CHANNELS[0]]
            np.testing.assert_allclose(weights[1, row, : CHANNELS[0]], mean / np.linalg.norm(mean), atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_supports_add_and_subtract_in_any_order(seed):
    levels, masks = supports(seed, 5)
    order = np.random.default_rng(seed).permutation(5)
    parts = [summed(levels, masks, slice(index, index + 1)) for index in order]
    stranger = summed(*supports(99, 2))
    total = sum(parts[1:], parts[0] + stranger) - stranger
    torch.testing.assert_close(total.to_tensors(), summed(levels, masks).to_tensors(), atol=1e-5, rtol=1e-5)


def test_size_is_fixed_and_the_state_dict_keeps_the_sums():
    sums = summed(*supports(0, 30))
    loaded = Prototype(CHANNELS, labels=2)
    loaded.load_state_dict(Prototype.from_sums(summed(*supports(1, 1))).state_dict())
    loaded.load_state_dict(Prototype.from_sums(sums).state_dict())
    torch.testing.assert_close(loaded.sums.xx, sums.xx, atol=1e-6, rtol=1e-6)
    assert loaded.sums.images == 30


def test_sums_of_other_labels_or_with_no_shape_count_as_zero():
    volume = replace(summed(*supports(0, 2)), values=(3, 5), shapes=torch.ones(2, 4, 4, 4))
    picture = summed(*supports(1, 1, labels=1)).renamed(7)
    total = SupportSums.from_tensors((picture + volume * 2).to_tensors())
    assert total.values == (7, 3, 5) and total.present.tolist() == [1, 4, 4]
    assert total.shapes.mean((1, 2, 3)).tolist() == [0, 2, 2]


def test_a_label_that_no_support_shows_is_found_nowhere():
    levels, masks = supports(0, 2)
    sums = summed(levels, masks)
    responses = Prototype.from_sums(sums.select_labels([2, 7]))(hypercolumns(levels))
    torch.testing.assert_close(responses[:, 0], Prototype.from_sums(sums)(hypercolumns(levels))[:, 1])
    assert (responses[:, 1, :8] == -1).all()


def test_unusable_sums_are_refused():
    sums = summed(*supports(0, 2))
    with pytest.raises(ValueError, match="at least one support"):
        Prototype.from_sums(sums - sums)
    with pytest.raises(ValueError, match="other features"):
        sums + replace(sums, channels=sums.channels.flip(0))
