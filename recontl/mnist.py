"""MNIST: "is it a 1?" → "is it an 8?"."""

import gzip
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self
from zlib import crc32

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision import datasets
from torchvision.transforms import functional as transforms

from recontl.application import SMOKE, PaperApplication, Profiles, Task, derive
from recontl.networks import mlp
from recontl.settings import MnistSettings, Schedule, Stage

# Of the 18,516 training images of 0, 1 and 8: target validation, target training and source
# validation. The source trains on the rest. Other digits are split in the same proportions.
BUDGETS = {"A": (834, 92, 5277), "B": (926, 926, 5000)}
SHIPPED = Path(__file__).parent / "data" / "mnist"
# Being a constant of this module, it is part of what decides whether a run is reused.
SHIPPED_CHECKSUMS = [crc32(path.read_bytes()) for path in sorted(SHIPPED.glob("*.gz"))]
WIDTHS = (100, 50, 25, 10, 1)

_SOURCE = Schedule(epochs=100, batch=500, rate=1e-3)
_FAST_SOURCE = Schedule(steps=2400, batch=500, rate=1e-3, validate_every=48)
SCHEDULES = {
    "A": {
        "paper": (_SOURCE, Schedule(epochs=10_000, batch=32, rate=2e-4)),
        "fast": (_FAST_SOURCE, Schedule(steps=10_000, batch=32, rate=4e-4, validate_every=20)),
        "smoke": SMOKE,
    },
    "B": {
        "paper": (_SOURCE, Schedule(epochs=8_000, batch=32, rate=2e-4)),
        "fast": (_FAST_SOURCE, Schedule(steps=20_000, batch=32, rate=6e-4, validate_every=28)),
        "smoke": SMOKE,
    },
    "fashion": {
        "paper": (_SOURCE, Schedule(epochs=7_000, batch=50, rate=1e-3)),
        "fast": (_FAST_SOURCE, Schedule(steps=10_000, batch=50, rate=1e-3, validate_every=20)),
        "smoke": SMOKE,
    },
}


class Images(NamedTuple):
    """A whole data set: 28×28 bytes and a class for each image."""

    train_pixels: np.ndarray
    train_classes: np.ndarray
    test_pixels: np.ndarray
    test_classes: np.ndarray


def _read(kind: type, root: Path | str, download: bool = False) -> Images:
    parts = [kind(root, train=train, download=download) for train in (True, False)]
    return Images(*(tensor.numpy() for part in parts for tensor in (part.data, part.targets)))


def load_folder(folder: Path | str) -> Images:
    """The four IDX files of MNIST or Fashion-MNIST, gzipped or not, through torchvision."""
    with TemporaryDirectory() as root:
        raw = Path(root, "MNIST", "raw")
        raw.mkdir(parents=True)
        for name, _ in datasets.MNIST.resources:
            packed, plain = Path(folder, name), Path(folder, name).with_suffix("")
            if not (packed.is_file() or plain.is_file()):
                raise FileNotFoundError(f"{folder} has neither {packed.name} nor {plain.name}")
            data = plain.read_bytes() if plain.is_file() else gzip.decompress(packed.read_bytes())
            (raw / plain.name).write_bytes(data)
        return _read(datasets.MNIST, root)


def download_fashion(root: Path | str) -> Images:
    return _read(datasets.FashionMNIST, root, download=True)


@cache
def shipped() -> Images:
    """MNIST, from the files in the package."""
    return load_folder(SHIPPED)


def shrink(pixels: Tensor) -> Tensor:
    """(n, 28, 28) bytes → (n, 100) in [0, 1]: bilinear to 10×10, with no antialiasing."""
    return transforms.resize(pixels / 255, [10, 10], antialias=False).flatten(1)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Binary cross-entropy of σ(logits): (…, batch, 1) → (…)."""
    return F.binary_cross_entropy_with_logits(logits, labels, reduction="none").mean((-2, -1))


def accuracy_pct(logits: Tensor, labels: Tensor) -> Tensor:
    """100 for each image that is right at a threshold of 0.5, and 0 for the others."""
    return 100.0 * ((logits > 0) == (labels > 0.5))[..., 0]


def balanced_accuracy_pct(logits: Tensor, labels: Tensor) -> Tensor:
    """Accuracy with both answers weighted equally, so that always saying "no" scores 50."""
    yes = labels[..., 0].mean(-1, keepdim=True)
    return accuracy_pct(logits, labels) / torch.where(labels[..., 0] > 0.5, 2 * yes, 2 - 2 * yes)


class Digits(MnistSettings, PaperApplication):
    """Is it `source_digit`? → is it `target_digit`? Networks give the logit of "yes"."""

    images: Images | None = None  #: None: MNIST.

    @property
    def experiment(self) -> str:
        return f"{self.dataset}-{self.budget.lower()}"

    def _images(self) -> Images:
        if self.images is None and self.dataset != "mnist":
            raise ValueError("Fashion-MNIST needs `images`, from load_folder or download_fashion")
        return self.images or shipped()

    def split(self, stage: Stage, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the stage's training and validation images.

        Target sets are nested. One that is larger than the budget goes on into the source's images.
        """
        kept = np.flatnonzero(np.isin(self._images().train_classes, self.digits))
        order = np.random.default_rng(derive(seed, "split")).permutation(kept)
        valid, train, source_valid = (round(n * len(kept) / 18_516) for n in BUDGETS[self.budget])
        if stage == "source":
            return order[valid + train + source_valid :], order[valid + train :][:source_valid]
        return order[valid:][: self.target_size or train], order[:valid][: self.target_valid_size]

    def prepare(self, pixels: np.ndarray) -> Tensor:
        """Images as the network takes them."""
        small = shrink(torch.tensor(pixels))
        return (small - 0.1307) / 0.3081 if self.dataset == "mnist" else small

    def test_images(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The pixels and classes of the test set."""
        images = self._images()
        kept = np.isin(images.test_classes, self.digits)
        return images.test_pixels[kept], images.test_classes[kept]

    def profiles(self) -> Profiles:
        return SCHEDULES[self.budget if self.dataset == "mnist" else "fashion"]

    def task(self, stage: Stage, seed: int) -> Task:
        images = self._images()
        digit = self.source_digit if stage == "source" else self.target_digit
        parts = [(images.train_pixels[k], images.train_classes[k]) for k in self.split(stage, seed)]
        train, valid, test = (
            (self.prepare(pixels), torch.tensor(classes == digit).float()[:, None])
            for pixels, classes in (*parts, self.test_images(seed))
        )
        return Task(
            train,
            cross_entropy,
            valid=valid,
            test=test,
            metrics={"accuracy_pct": accuracy_pct, "balanced_accuracy_pct": balanced_accuracy_pct},
            schedule=self.schedule(stage),
            maximise="accuracy_pct",
        )

    def new_network(self, stage: Stage, seed: int) -> nn.Module:
        return mlp(WIDTHS)

    def new_decoder(self) -> nn.Module:
        return mlp([WIDTHS[self.feature_layer], 50, 100])

    def abundant(self) -> Self:
        schedule = Schedule(steps=6000, batch=128, rate=5e-3, one_cycle=True, validate_every=100)
        return self.replace(
            target_size=10_000, target_schedule=None if self.profile == "smoke" else schedule
        )
