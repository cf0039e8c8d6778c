"""Write a data set of 100 classes, two MNIST digits side by side: python -m benchmarks.digit_pairs FILE.npz"""

import sys

import numpy as np
import torch

import edl
from edl.data.images import ImageSet, loaded


def pairs_of(digits: ImageSet) -> tuple[np.ndarray, np.ndarray]:
    left, right = digits, digits[torch.randperm(len(digits), generator=torch.Generator().manual_seed(0))]
    images = torch.cat([loaded(left.images)[..., 4:24], loaded(right.images)[..., 4:24]], 2)
    return images.numpy(), np.char.zfill((10 * left.labels + right.labels).numpy().astype(str), 2)


if __name__ == "__main__":
    mnist = edl.load_dataset()
    (x_train, y_train), (x_test, y_test) = pairs_of(mnist.train), pairs_of(mnist.test)
    np.savez(sys.argv[1], x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
