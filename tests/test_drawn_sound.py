import numpy as np
import pytest
import soundfile

from denscomp.analysis import draw_sound
from denscomp.sound import InputError


@pytest.mark.parametrize("value", [0, 4, -4, 30])
def test_drawn_sound_survives_a_16_bit_file(pretrained, tmp_path, value):
    sound = draw_sound(pretrained, 3, value)
    soundfile.write(tmp_path / "drawn.wav", sound, pretrained.rate)
    np.testing.assert_allclose(soundfile.read(tmp_path / "drawn.wav")[0], sound, atol=2**-14)
    assert sound.std() > 0.01


def test_calls_share_one_gain_unless_a_warning_says_otherwise(pretrained, caplog):
    def gain(value):
        return (
            draw_sound(pretrained, 3, value).std() / draw_sound(pretrained, 3, value, level=1).std()
        )

    np.testing.assert_allclose([gain(0), gain(4), gain(-4)], 0.02)
    assert not caplog.text
    assert f"turned down by {20 * np.log10(0.02 / gain(30)):.1f} dB" in caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seconds": 1e12}, "GB of memory"),
        ({"seconds": np.nan}, "seconds must be a positive"),
        ({"level": 0}, "level must be a positive"),
        ({"component": 3, "value": np.nan}, "no finite sound"),
    ],
)
def test_sound_that_cannot_be_drawn_is_refused(pretrained, options, cause):
    with pytest.raises(InputError, match=cause):
        draw_sound(pretrained, **options)
