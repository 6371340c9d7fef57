import pytest


def test_workers_give_opencvs_batches_to_within_a_level():
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("cv2")
    from examples import data_loader

    ours, theirs = (data_loader.RandomCrops(each, 8) for each in (data_loader.with_xkern, data_loader.with_opencv))
    expected = torch.stack([ours[i] for i in range(8)])
    (batch,) = torch.utils.data.DataLoader(ours, 8, num_workers=1, worker_init_fn=data_loader.one_thread, timeout=120)
    assert torch.equal(batch, expected)
    assert (batch - torch.stack([theirs[i] for i in range(8)])).abs().max() <= 1 / data_loader.STD.min()
