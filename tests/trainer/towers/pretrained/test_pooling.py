import pytest
import torch

from shortlist import ModelError
from shortlist_trainer.towers.pretrained.transformer import POOLINGS, pooling_modes

EXPECTED = {
    "cls": -1,
    "max": 5,
    "mean": 2,
    "mean_sqrt_len_tokens": 6 / 3**0.5,
    "weightedmean": (-1 + 2 * 5 + 3 * 2) / 6,
    "lasttoken": 2,
}


@pytest.mark.parametrize("mode", POOLINGS)
def test_pooling_ignores_padding(mode):
    tokens, mask = torch.tensor([-1.0, 5, 2, 99]), torch.tensor([1.0, 1, 1, 0])
    assert POOLINGS[mode](tokens.view(1, 4, 1), mask.view(1, 4, 1)).item() == pytest.approx(EXPECTED[mode])


def test_both_forms_of_configuration_are_read():
    assert pooling_modes({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}) == ["cls"]
    assert pooling_modes({"pooling_mode_mean_sqrt_len_tokens": True}) == ["mean_sqrt_len_tokens"]
    assert pooling_modes({"pooling_mode": "lasttoken"}) == ["lasttoken"]
    assert pooling_modes({}) == ["mean"]
    with pytest.raises(ModelError, match="median"):
        pooling_modes({"pooling_mode": "median"})
