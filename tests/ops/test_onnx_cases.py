"""The standard's own test cases, from the onnx package, through `lockstep check`."""

from pathlib import Path

import onnx
import pytest

from support import lockstep

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"
SUITES = {"node": 1765, "pytorch-converted": 82, "pytorch-operator": 35, "simple": 23}

IMAGES = "decoding images needs codecs"
TRAINING = "operators for training are not supported"
RANDOM = "the expected values are numpy's own random numbers"
OUTDATED = "later releases of onnx correct the case"

# The exit status that each excluded case must give: 2 says that it is refused, and 1 that it runs.
STATUS = {IMAGES: 2, TRAINING: 2, RANDOM: 1, OUTDATED: 1}
EXCLUDED = {
    "test_image_decoder_decode_bmp_rgb": IMAGES,
    "test_image_decoder_decode_jpeg2k_rgb": IMAGES,
    "test_image_decoder_decode_jpeg_bgr": IMAGES,
    "test_image_decoder_decode_jpeg_grayscale": IMAGES,
    "test_image_decoder_decode_jpeg_rgb": IMAGES,
    "test_image_decoder_decode_png_rgb": IMAGES,
    "test_image_decoder_decode_pnm_rgb": IMAGES,
    "test_image_decoder_decode_tiff_rgb": IMAGES,
    "test_image_decoder_decode_webp_rgb": IMAGES,
    "test_adagrad": TRAINING,
    "test_adagrad_multiple": TRAINING,
    "test_adam": TRAINING,
    "test_adam_multiple": TRAINING,
    "test_momentum": TRAINING,
    "test_momentum_multiple": TRAINING,
    "test_nesterov_momentum": TRAINING,
    "test_gradient_of_add": TRAINING,
    "test_gradient_of_add_and_mul": TRAINING,
    "test_bernoulli": RANDOM,
    "test_bernoulli_double": RANDOM,
    "test_bernoulli_double_expanded": RANDOM,
    "test_bernoulli_expanded": RANDOM,
    "test_bernoulli_seed": RANDOM,
    "test_bernoulli_seed_expanded": RANDOM,
    "test_training_dropout": RANDOM,
    "test_training_dropout_default": RANDOM,
    "test_training_dropout_default_mask": RANDOM,
    "test_training_dropout_mask": RANDOM,
    "test_maxunpool_export_with_output_shape": OUTDATED,
    "test_resize_downsample_scales_cubic_align_corners": OUTDATED,
    "test_resize_downsample_scales_linear_align_corners": OUTDATED,
}

# The standard's own runner uses these tolerances.
ATOL, RTOL = 1e-7, 1e-3

# These expect 1.9e-7, which is float32 rounding in numpy's transform, where the exact answer is 0.
NOISY = {"test_dft_inverse": 3e-7, "test_dft_inverse_opset19": 3e-7}

CASES = [model.parent for suite in SUITES for model in sorted((DATA / suite).glob("*/model.onnx"))]


def test_every_case_is_present():
    assert {suite: sum(case.parent.name == suite for case in CASES) for suite in SUITES} == SUITES
    assert set(EXCLUDED) <= {case.name for case in CASES}


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.parent.name}/{case.name}")
def test_case(case):
    status = STATUS[EXCLUDED[case.name]] if case.name in EXCLUDED else 0
    samples = sorted(case.glob("test_data_set_*"))
    assert samples
    for sample in samples:
        inputs = ["--inputs", sample] if any(sample.glob("input_*")) else []
        tolerances = ["--atol", NOISY.get(case.name, ATOL), "--rtol", RTOL]
        lockstep(
            "check", case / "model.onnx", *inputs, "--expected", sample, *tolerances, "--threads", 1, status=status
        )
