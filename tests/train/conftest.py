import pytest
import torch

from tests.support.yolo import write_drawn_photo

PHOTO_SIZE = (320, 320)


@pytest.fixture(scope="session")
def drawn_dataset(tmp_path_factory):
    """A YOLO dataset named `drawn`: photos 0-23 train and 24-29 test. Every third photo is healthy."""
    torch.set_num_threads(1)
    directory = tmp_path_factory.mktemp("datasets") / "drawn"
    for index in range(30):
        split = "test" if index >= 24 else "train"
        write_drawn_photo(
            directory / f"images/{split}/{index}.jpg",
            directory / f"labels/{split}/{index}.txt",
            seed=index,
            lesion_count=4 if index % 3 else 0,
            size=PHOTO_SIZE,
        )
    (directory / "data.yaml").write_text("names: [blast]")
    return directory
