"""The named data sets: their files, checksums and classes."""

import string
from dataclasses import dataclass

SMALLEST_SIDE = 16  # pixels: the smallest image that the networks accept
DIGITS = tuple(string.digits)
ALPHANUMERIC = tuple(string.digits + string.ascii_uppercase + string.ascii_lowercase)
MERGED_CASES = tuple(string.digits + string.ascii_uppercase + "abdefghnqrt")


@dataclass(frozen=True)
class NamedSet:
    """A public data set in MNIST's IDX format."""

    folder: str  # also the name of the torchvision class that lists the download mirrors
    class_names: tuple[str, ...]
    preparation: str
    # SHA-256 of the uncompressed content, since mirrors recompress: images and labels of train, then of test.
    checksums: tuple[str, str, str, str] = ("", "", "", "")
    prefixes: tuple[str, str] = ("train", "t10k")  # of the training and test files' names
    first_label: int = 0
    system_folders: tuple[str, ...] = ()  # where a system package may have installed the files

    def files(self, split: str) -> dict[str, str]:
        """Map the names of a split's image and label files to their checksums, which are empty if unknown."""
        index = ("train", "test").index(split)
        names = (f"{self.prefixes[index]}-images-idx3-ubyte", f"{self.prefixes[index]}-labels-idx1-ubyte")
        return dict(zip(names, self.checksums[2 * index : 2 * index + 2], strict=True))


@dataclass(frozen=True)
class ColourSet:
    """A public data set of 32 × 32 colour photos."""

    folder: str  # the name of the torchvision class that lists its address and checksums
    files: str  # a pattern that matches what torchvision leaves of it in a data folder
    ood_sets: tuple[str, ...]  # the named sets that papers score as out-of-distribution for it
    preparation: str = "resize"


def _emnist(split: str, class_names: tuple[str, ...], first_label: int = 0) -> NamedSet:
    # EMNIST's characters fill more of the frame than MNIST's, but are also light ink on black.
    prefixes = (f"emnist-{split}-train", f"emnist-{split}-test")
    return NamedSet("EMNIST", class_names, "digit", prefixes=prefixes, first_label=first_label)


IDX_SETS = {
    "mnist": NamedSet(
        "MNIST",
        DIGITS,
        "digit",
        (
            "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        ),
    ),
    "fashion_mnist": NamedSet(
        "FashionMNIST",
        ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
        "resize",
        (
            "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        ),
        system_folders=("/usr/share/datasets/fashion-mnist",),  # Debian's dataset-fashion-mnist
    ),
    "kmnist": NamedSet("KMNIST", ("o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"), "resize"),
    "emnist_balanced": _emnist("balanced", MERGED_CASES),
    "emnist_byclass": _emnist("byclass", ALPHANUMERIC),
    "emnist_bymerge": _emnist("bymerge", MERGED_CASES),
    "emnist_digits": _emnist("digits", DIGITS),
    "emnist_letters": _emnist("letters", tuple(string.ascii_lowercase), first_label=1),
    "emnist_mnist": _emnist("mnist", DIGITS),
}

COLOUR_SETS = {
    "cifar10": ColourSet("CIFAR10", "cifar-10-*py*", ("cifar100", "svhn")),
    "cifar100": ColourSet("CIFAR100", "cifar-100-python*", ("cifar10", "svhn")),
    "svhn": ColourSet("SVHN", "*_32x32.mat", ("cifar10", "cifar100")),
}
DATASETS: dict[str, NamedSet | ColourSet] = IDX_SETS | COLOUR_SETS

# Used only as an OOD set, so only its test split has checksums.
NOT_MNIST = NamedSet(
    "notMNIST",
    tuple("ABCDEFGHIJ"),
    "resize",
    (
        "",
        "",
        "8e7f38ae95cc8f48e0986175ffc9137e5007ebcf3d8fdf6656c904eb9dab198b",
        "5f8e6012f2ce730700d8d05fca098bc47f71d25b890e4bec7ac5ebfd614a4001",
    ),
)
