"""The corruptions that `wear` trains with."""

import pytest
import torch

from edl.data import corruptions
from edl.data.images import to_unit


@pytest.mark.parametrize("kind", corruptions.KINDS)
@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 9, 40)])
def test_each_kind_of_corruption_changes_each_image_from_itself_alone(kind, shape, mnist):
    images = torch.nn.functional.interpolate(to_unit(mnist.test.images[:40]), shape[1:]).expand(-1, *shape).clone()
    torch.manual_seed(0)
    first = kind(images)
    assert first.shape == images.shape and first.isfinite().all()
    assert ((first - images).abs().amax((1, 2, 3)) > 0.02).float().mean() > 0.85
    images[1:] = 0
    torch.manual_seed(0)
    torch.testing.assert_close(kind(images)[0], first[0])


def test_a_share_of_the_images_is_corrupted(mnist):
    images = to_unit(mnist.test.images[:400])
    torch.manual_seed(0)
    changed = corruptions.corrupt(images, 0.25)
    assert 90 <= (changed != images).flatten(1).any(1).sum() <= 100 and changed.min() == 0 and changed.max() == 1
    assert corruptions.corrupt(images, 0).equal(images)


def test_one_seed_gives_one_corruption_on_several_threads(mnist):
    images, threads = to_unit(mnist.valid.images[:2000]), torch.get_num_threads()
    results = []
    try:
        for count in (1, 4, 4, 4):
            torch.set_num_threads(count)
            torch.manual_seed(0)
            results.append(corruptions.corrupt(images, 1))
    finally:
        torch.set_num_threads(threads)
    assert all(result.allclose(results[0], atol=1e-3) for result in results)
