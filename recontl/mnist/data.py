"""The images of MNIST and Fashion-MNIST."""

import gzip
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from zlib import crc32

import numpy as np
from torch import Tensor
from torch.nn.functional import interpolate

SHIPPED = Path(__file__).parents[1] / "data" / "mnist"
# Being a constant of this module, it is part of what decides whether a run is reused.
SHIPPED_CHECKSUMS = [crc32(path.read_bytes()) for path in sorted(SHIPPED.glob("*.gz"))]
FASHION_URL = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"
#: The four files of either data set, with the checksums of Fashion-MNIST's.
FILES = {
    "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
    "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
    "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
}


class Images(NamedTuple):
    """A whole data set: 28×28 bytes and a class for each image."""

    train_pixels: np.ndarray  #: (image, 28, 28), from 0 to 255.
    train_classes: np.ndarray  #: (image,), from 0 to 9.
    test_pixels: np.ndarray  #: As for training.
    test_classes: np.ndarray  #: Likewise.


def load_folder(folder: Path | str) -> Images:
    """The four IDX files of MNIST or Fashion-MNIST, gzipped or not.

    Args:
        folder: Where they are, under their usual names.
    """
    return Images(*(_read_idx(Path(folder, name).expanduser()) for name in FILES))


def _read_idx(packed: Path) -> np.ndarray:
    from torchvision.datasets.mnist import read_image_file, read_label_file  # slow to load

    plain = packed.with_suffix("")
    if not (packed.is_file() or plain.is_file()):
        raise FileNotFoundError(f"{packed.parent} has neither {packed.name} nor {plain.name}")
    read = read_image_file if "images" in plain.name else read_label_file
    try:
        with TemporaryDirectory() as scratch:
            if not plain.is_file():  # torchvision reads only unpacked files
                plain = Path(scratch, plain.name)
                plain.write_bytes(gzip.decompress(packed.read_bytes()))
            return read(str(plain)).numpy()
    except (ValueError, TypeError, RuntimeError, AssertionError, EOFError, OSError) as error:
        raise ValueError(f"{plain.name} is cut off or is no IDX file ({error})") from None


def download_fashion(root: Path | str, url: str = FASHION_URL) -> Images:
    """Fashion-MNIST, which is fetched the first time.

    Args:
        root: The folder to keep it in.
        url: Where its four files are served.
    """
    import pooch

    folder = Path(root, "FashionMNIST", "raw")
    for name, checksum in FILES.items():
        pooch.retrieve(url + name, checksum, name, folder)
    return load_folder(folder)


@cache
def shipped() -> Images:
    """MNIST, from the files in the package."""
    return load_folder(SHIPPED)


def shrink(pixels: Tensor) -> Tensor:
    """(n, 28, 28) bytes → (n, 100) in [0, 1]: bilinear to 10×10, with no antialiasing."""
    return interpolate(pixels[:, None] / 255, [10, 10], mode="bilinear").flatten(1)
