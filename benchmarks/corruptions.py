"""Fifteen corruptions, reimplemented from the description of MNIST-C (Mu and Gilmer 2019) at about its severities."""

import cv2
import numpy as np

SIDE = 28
# Each of the other corruptions resembles one that the `wear` option trains on.
UNSEEN_IN_TRAINING = ("glass blur", "stripe", "spatter")
Random = np.random.Generator


def _affine(image: np.ndarray, matrix: list[list[float]], shift: tuple[float, float] = (0, 0)) -> np.ndarray:
    """Apply `matrix` about the image's centre, and then `shift` in pixels."""
    linear, middle = np.array(matrix, float), np.full(2, (SIDE - 1) / 2)
    return cv2.warpAffine(image, np.column_stack([linear, middle - linear @ middle + shift]), (SIDE, SIDE))


def _sign(rng: Random) -> int:
    return int(rng.choice([-1, 1]))


def _rotate(image: np.ndarray, rng: Random) -> np.ndarray:
    angle = 0.4 * _sign(rng)
    return _affine(image, [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def _impulse_noise(image: np.ndarray, rng: Random) -> np.ndarray:
    return np.where(rng.random(image.shape) < 0.17, rng.integers(2, size=image.shape), image)


def _glass_blur(image: np.ndarray, rng: Random) -> np.ndarray:
    image = cv2.GaussianBlur(image, (0, 0), 0.7)
    places = np.tile(np.mgrid[SIDE - 1 : 1 : -1, SIDE - 1 : 1 : -1].reshape(2, -1).T, (2, 1))
    places = places[rng.random(len(places)) < 0.5]
    pixels = image.ravel().tolist()
    others = places - rng.integers(2, size=places.shape)
    for one, other in zip((places @ [SIDE, 1]).tolist(), (others @ [SIDE, 1]).tolist(), strict=True):
        pixels[one], pixels[other] = pixels[other], pixels[one]
    return cv2.GaussianBlur(np.array(pixels).reshape(SIDE, SIDE), (0, 0), 0.7)


def _motion_blur(image: np.ndarray, rng: Random) -> np.ndarray:
    angle, steps = rng.uniform(-np.pi / 4, np.pi / 4), np.arange(10)
    weights = np.exp(-(steps**2) / 18)
    trail = [_affine(image, [[1, 0], [0, 1]], (-step * np.cos(angle), -step * np.sin(angle))) for step in steps]
    return np.asarray(np.average(trail, 0, weights))


def _stripe(image: np.ndarray, rng: Random) -> np.ndarray:
    return np.where(np.abs(np.arange(SIDE) - 13.5) > 7, 1 - image, image)


def _fog(image: np.ndarray, rng: Random) -> np.ndarray:
    """Blend the digit with a fractal cloud that is three times as bright."""
    cloud = np.sum([cv2.resize(rng.uniform(-1, 1, (side, side)), (32, 32)) / side for side in (2, 4, 8, 16, 32)], 0)
    return np.asarray((image + 3 * (cloud[:SIDE, :SIDE] - cloud.min()) / np.ptp(cloud)) / 4)


def _spatter(image: np.ndarray, rng: Random) -> np.ndarray:
    drops = cv2.GaussianBlur(rng.normal(0.65, 0.3, image.shape), (0, 0), 1) > 0.65
    mud = cv2.GaussianBlur(drops.astype(float), (0, 0), 1.5)
    mud[mud < 0.8] = 0
    return np.asarray(image * (1 - mud) + 0.25 * mud)


def _with_line(image: np.ndarray, corners: np.ndarray) -> np.ndarray:
    line = np.zeros((SIDE, SIDE), np.uint8)
    cv2.polylines(line, [corners.round().astype(np.int32)], False, 255, 1, cv2.LINE_AA)
    return np.asarray(image + line / 255)


def _dotted_line(image: np.ndarray, rng: Random) -> np.ndarray:
    crossed = _with_line(image, np.column_stack([[0, SIDE - 1], rng.integers(SIDE - 1, size=2)]))
    return np.asarray(np.where(np.arange(SIDE) // 2 % 2, image, crossed))


def _zigzag(image: np.ndarray, rng: Random) -> np.ndarray:
    start, rise = rng.integers(SIDE - 1), rng.integers(-5, 5)
    rows = np.linspace(start, start + rise, 7) + np.array([0, 2, -2, 2, -2, 2, 0])
    return _with_line(image, np.column_stack([[2, 4, 8, 12, 16, 20, 25], rows]))


def _canny_edges(image: np.ndarray, rng: Random) -> np.ndarray:
    return cv2.Canny((255 * cv2.GaussianBlur(image, (0, 0), 1)).astype(np.uint8), 25, 50, L2gradient=True) / 255


CORRUPTIONS = {
    "shot noise": lambda image, rng: rng.poisson(3 * image) / 3,
    "impulse noise": _impulse_noise,
    "motion blur": _motion_blur,
    "shear": lambda image, rng: _affine(image, [[1, 0.4 * _sign(rng)], [0, 1]]),
    "scale": lambda image, rng: _affine(image, [[0.7, 0], [0, 0.7]]),
    "rotate": _rotate,
    "translate": lambda image, rng: _affine(image, [[1, 0], [0, 1]], (3 * _sign(rng), 3 * _sign(rng))),
    "brightness": lambda image, rng: image + 0.5,
    "fog": _fog,
    "glass blur": _glass_blur,
    "stripe": _stripe,
    "spatter": _spatter,
    "dotted line": _dotted_line,
    "zigzag": _zigzag,
    "canny edges": _canny_edges,
}


def corrupted(images: np.ndarray) -> dict[str, np.ndarray]:
    """Return the uint8 images [N, 28, 28] under each corruption, by its name."""
    rng = np.random.default_rng(0)
    return {
        name: np.stack([255 * corrupt(image / 255, rng).clip(0, 1) for image in images]).round().astype(np.uint8)
        for name, corrupt in CORRUPTIONS.items()
    }
