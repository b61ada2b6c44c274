"""Linalg's convolutions and poolings, whose maps slide a window."""

import pytest

from .harness import check, moved

ROW = 2 * 4 * 4
"""The bytes in a row of an image below: two channels of four columns."""


def slide(op, rows, window, *, stride=1, dilation=1, pad=0, mesh=4, fill=0.0):
    padded = f"tensor<1x2x{rows + 2 * pad}x4xf32>"
    steps = (rows + 2 * pad - dilation * (window - 1) - 1) // stride + 1
    body = f"""
        %fill = arith.constant {fill} : f32
        %p = tensor.pad %x low[0, 0, {pad}, 0] high[0, 0, {pad}, 0] {{
        ^bb0(%n: index, %f: index, %i: index, %j: index):
          tensor.yield %fill : f32
        }} : !x to {padded}
        %out = linalg.{op} {{strides = dense<[{stride}, 1]> : vector<2xi64>, dilations = dense<[{dilation}, 1]> : vector<2xi64>}}
            ins(%p, %w : {padded}, !w) outs(%c : !c) -> !out"""
    channels = {"conv": "2x2x", "dept": "2x", "pool": ""}[op[:4]]
    out = f"1x2x{steps}@0x4xf32"
    return check(body, mesh, x=f"1x2x{rows}@0x4xf32", w=f"{channels}{window}x1xf32", c=out, out=out)


@pytest.mark.parametrize(
    "op",
    ["conv_2d_nchw_fchw", "depthwise_conv_2d_nchw_chw", "pooling_nchw_max", "pooling_nchw_sum"],
)
@pytest.mark.parametrize(
    ("rows", "window", "options", "halo"),
    [
        (32, 3, {"pad": 1}, 2),
        (30, 3, {"pad": 1, "fill": -2.5}, 2),
        (32, 3, {"pad": 1, "stride": 2}, 1),
        (32, 3, {"pad": 2, "dilation": 2}, 4),
        (32, 2, {"stride": 2}, 0),
        (32, 3, {}, 2),
        (32, 1, {"pad": -1}, 1),
    ],
)
def test_a_window_over_split_rows_moves_only_its_halo(op, rows, window, options, halo):
    assert moved(slide(op, rows, window, **options)) == ({"shift": halo * ROW} if halo else {})


def test_a_halo_wider_than_a_tile_comes_from_several_devices():
    cost = slide("conv_2d_nchw_fchw", 16, 7, pad=3, mesh=8)
    assert (moved(cost), len(cost.collectives)) == ({"shift": 6 * ROW}, 4)


def test_a_device_with_no_rows_takes_part():
    assert moved(slide("conv_2d_nchw_fchw", 9, 3, pad=1)) == {"shift": 2 * ROW}


def test_two_split_dimensions_exchange_their_corners():
    body = "%out = linalg.conv_2d ins(%x, %w : !x, !w) outs(%c : !c) -> !out"
    cost = check(
        body, (3, 3), x="24@0x24@1xf32", w="3x3xf32", c="22@0x22@1xf32", out="22@0x22@1xf32"
    )
    assert moved(cost) == {"shift": (10 * 10 - 8 * 8) * 4}


@pytest.mark.parametrize("channels", [16, 13])
def test_a_bias_counts_once_where_input_channels_are_split(channels):
    body = """
        %e = tensor.empty() : !out
        %c = linalg.broadcast ins(%bias : !bias) outs(%e : !out) dimensions = [0, 2]
        %out = linalg.conv_1d_ncw_fcw ins(%x, %w : !x, !w) outs(%c : !out) -> !out"""
    x, w = f"1x{channels}@0x6xf32", f"2x{channels}@0x3xf32"
    assert moved(check(body, x=x, w=w, bias="2xf32", out="1x2x4xf32")) == {"all_reduce": 48}


def test_groups_of_a_convolution_split_with_no_traffic():
    body = "%out = linalg.conv_2d_ngchw_gfchw ins(%x, %w : !x, !w) outs(%c : !c) -> !out"
    out = "1x5@0x2x2x2xf32"
    assert moved(check(body, x="1x5@0x2x4x4xf32", w="5@0x2x2x3x3xf32", c=out, out=out)) == {}


def test_the_gradient_of_a_filter_sums_over_split_rows_and_their_halo():
    body = "%out = linalg.conv_1d ins(%x, %g : !x, !g) outs(%c : !c) -> !out"
    cost = check(body, x="66@0xf32", g="64@0xf32", c="3xf32", out="3xf32")
    assert moved(cost) == {"shift": 4 * 4, "all_reduce": 18}


def test_pooling_over_all_split_rows_reduces_and_does_not_gather():
    body = "%out = linalg.pooling_ncw_max ins(%x, %w : !x, !w) outs(%c : !c) -> !out"
    cost = check(body, x="1x1x64@0xf32", w="64@0xf32", c="1x1x1xf32", out="1x1x1xf32")
    assert moved(cost) == {"all_reduce": 6}
