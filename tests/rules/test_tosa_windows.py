import pytest

from .harness import check, moved
from .test_tosa import ZERO, ZEROS

ROW = 4 * 2 * 4


def convolve(op, x, w, bias, out, stride=1, pad="1, 1"):
    body = f"""{ZERO}%out = tosa.{op} %x, %w, %bias, %z, %z {{acc_type = f32, pad = array<i64: {pad}, 0, 0>,
        stride = array<i64: {stride}, 1>, dilation = array<i64: 1, 1>}} : (!x, !w, !bias, {ZEROS}) -> !out"""
    return check(body, x=f"{x}xf32", w=f"{w}xf32", bias=f"{bias}xf32", out=f"{out}xf32")


@pytest.mark.parametrize(("op", "w"), [("conv2d", "2x3x1x2"), ("depthwise_conv2d", "3x1x2x1")])
@pytest.mark.parametrize(
    ("rows", "stride", "pad", "halo"), [(32, 1, "1, 1", 2), (30, 1, "1, 1", 2), (32, 2, "1, 0", 1)]
)
def test_a_convolution_over_split_rows_moves_only_its_halo(op, w, rows, stride, pad, halo):
    cost = convolve(op, f"1x{rows}@0x4x2", w, 2, f"1x{rows // stride}@0x4x2", stride, pad)
    assert moved(cost) == {"shift": halo * ROW}


def test_output_channels_split_with_their_bias():
    assert moved(convolve("conv2d", "1x4x4x2", "5@0x3x1x2", "5@0", "1x4x4x5@0")) == {}


@pytest.mark.parametrize("bias", [2, 1])
def test_a_bias_counts_once_where_input_channels_are_split(bias):
    cost = convolve("conv2d", "1x2x2x13@0", "2x3x1x13@0", bias, "1x2x2x2")
    assert moved(cost) == {"all_reduce": 48}


WINDOW = "kernel = array<i64: 3, 1>, stride = array<i64: 1, 1>, pad = array<i64: {0}, {0}, 0, 0>"
MAXIMUM = f"%out = tosa.max_pool2d %x {{{{{WINDOW}}}}} : (!x) -> !out"
AVERAGE = (
    f"%out = tosa.avg_pool2d %x, %z, %z {{{{acc_type = f32, {WINDOW}}}}} : (!x, {ZEROS}) -> !out"
)


@pytest.mark.parametrize(("op", "pad"), [(MAXIMUM, 1), (AVERAGE, 0)], ids=["maximum", "average"])
def test_pooling_over_split_rows_moves_only_its_halo(op, pad):
    cost = check(ZERO + op.format(pad), x="1x31@0x4x2xf32", out=f"1x{29 + 2 * pad}@0x4x2xf32")
    assert moved(cost) == {"shift": 2 * ROW}


def test_a_padded_average_keeps_its_rows_whole():
    cost = check(ZERO + AVERAGE.format(1), x="1x31@0x4x2xf32", out="1x31@0x4x2xf32")
    assert "shift" not in moved(cost)
