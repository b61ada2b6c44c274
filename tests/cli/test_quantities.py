import pytest

from mlir_mesh.cli.quantities import quantity
from mlir_mesh.errors import MeshError


@pytest.mark.parametrize(
    ("flag", "text", "value"),
    [
        ("--memory", "16GiB", 16 * 2**30),
        ("--memory", "1.5 gib", 1.5 * 2**30),
        ("--memory", "16GB", 16e9),
        ("--memory", "512Mi", 2**29),
        ("--memory", "4096", 4096),
        ("--memory", "2e9B", 2e9),
        ("--bandwidth", "25GB/s", 25e9),
        ("--flops", "300TFLOPS", 3e14),
        ("--latency", "5us", 5e-6),
        ("--latency", "0", 0),
        ("--time-limit", "90s", 90),
    ],
)
def test_units_are_multiplied_out(flag, text, value):
    assert quantity(flag, text) == pytest.approx(value)


@pytest.mark.parametrize(
    ("flag", "text"),
    [
        ("--bandwidth", "100Gb/s"),
        ("--time-limit", "5m"),
        ("--memory", "1,5GiB"),
        ("--memory", "0"),
        ("--memory", "-1"),
        ("--memory", "1e999"),
        ("--memory", ""),
    ],
)
def test_a_figure_that_could_be_misread_is_refused(flag, text):
    with pytest.raises(MeshError, match=flag):
        quantity(flag, text)
