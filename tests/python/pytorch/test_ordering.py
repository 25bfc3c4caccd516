"""Medians, searches and distinct elements, in the cases that PyTorch's own samples lack."""

import math

import pytest
import torch

import tensorkiln as kiln
from helpers.torch_checks import assert_runs_like, check

ROWS = torch.export.Dim("rows")


def few_values(*shape):
    return torch.randint(-2, 3, shape, generator=torch.Generator().manual_seed(sum(shape))).float()


def test_medians_of_ties_and_nans():
    def medians(x):
        values, positions = x.nanmedian(0, keepdim=True)
        # Among nothing but NaNs, any position is right.
        return x.median(), x.nanmedian(), x.median(0), values, positions * ~values.isnan()

    def of_all(x):
        return x.median(), x.nanmedian()

    spoilt = few_values(7, 3)
    spoilt[[1, 4], 0] = spoilt[:, 1] = math.nan
    model = check(medians, few_values(6, 3), dynamic_shapes=({0: ROWS},))
    for x in spoilt, few_values(1, 3), few_values(40, 3):
        assert_runs_like(model, medians, x)
    assert_runs_like(check(of_all, few_values(6, 3), dynamic_shapes=({0: ROWS},)), of_all, few_values(0, 3))


def test_searches_in_rows_of_any_length():
    def searches(row, keys):
        return (
            torch.searchsorted(row, keys),
            torch.searchsorted(row.flip(0), keys, side="right", sorter=torch.arange(row.shape[0]).flip(0)),
            torch.searchsorted(torch.stack([row, row * 2]), keys.nan_to_num().long().view(2, -1), right=True),
            torch.bucketize(keys, row, out_int32=True),
            torch.bucketize(0.5, row),
        )

    keys = torch.tensor([-9, -2, -0.0, 0.5, 2, 9, math.nan, 1])
    model = check(searches, few_values(9).sort().values, keys, dynamic_shapes=({0: ROWS}, None))
    for length in 0, 1, 2, 16, 33:
        assert_runs_like(model, searches, few_values(length).sort().values, keys)
    assert_runs_like(model, searches, torch.tensor([0, 1, math.nan, math.nan]), keys)


def test_distinct_elements_and_slices():
    def distinct(x):
        everything = {"return_inverse": True, "return_counts": True}
        return (
            x.unique(),
            (x > 0).unique(return_counts=True),
            x.unique(**everything),
            x.long().unique(dim=0, **everything),
            x.unique_consecutive(**everything),
            (x > -2).float().unique_consecutive(dim=0, **everything),
            x.unique().sum(),
        )

    model = check(distinct, few_values(30, 2), dynamic_shapes=({0: ROWS},))
    for rows in 1, 7:
        assert_runs_like(model, distinct, few_values(rows, 2))
    of_all = check(lambda x: x.unique(return_counts=True), few_values(3), dynamic_shapes=({0: ROWS},))
    for x in few_values(0), torch.tensor([math.nan, 1, math.nan, -math.inf, 1]):
        assert_runs_like(of_all, lambda x: x.unique(return_counts=True), x)


def test_an_axis_that_pytorch_exports_wrongly_is_refused():
    with pytest.raises(kiln.ModelError, match="give dim=1"):
        check(lambda x: x.unique_consecutive(dim=-1), few_values(2, 3))
