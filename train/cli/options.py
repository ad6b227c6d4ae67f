"""The options and the setup that several `train` commands share."""

import atexit
import gc
import importlib.util
from pathlib import Path

import click

from edge.cli.label_options import parse_label_mapping
from edge.cli.options import EXISTING_DIRECTORY
from edge.system.errors import UserError

DEFAULT_RUN_DIRECTORY = "runs/detector"
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)
POSITIVE_INTEGER = click.IntRange(1)

data_argument = click.argument("data_directories", metavar="DATA...", nargs=-1, required=True, type=EXISTING_DIRECTORY)
seed_option = click.option("--seed", type=click.IntRange(0, 2**31), default=0, show_default=True)
threads_option = click.option("--threads", "thread_count", type=POSITIVE_INTEGER, help="Default: all cores.")


def _parse_extended_label_mapping(
    context: click.Context, option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    """Parse `pairs` like `parse_label_mapping`, but retain the meaning `not_blast`, which that reads as healthy."""
    from train.data.frames import NOT_BLAST

    label_mapping = parse_label_mapping(context, option, pairs)
    for pair in pairs:
        name, _separator, meaning = (part.strip() for part in pair.rpartition("="))
        if meaning == NOT_BLAST:
            label_mapping[name] = NOT_BLAST
    return label_mapping


extended_label_option = click.option(
    "--label",
    "label_mapping",
    metavar="NAME=MEANING",
    multiple=True,
    callback=_parse_extended_label_mapping,
    help="What a class or folder name means: blast, healthy, another disease, not_blast, no_rice, or ignore."
    " May be repeated.",
)


def initialize_torch(thread_count: int | None = None) -> None:
    """Import PyTorch and prepare the process for it. `thread_count` limits its threads; None leaves its default.

    Raises:
        UserError: The `train` extra, which provides PyTorch, is not installed.
    """
    if not importlib.util.find_spec("torch"):
        raise UserError("This needs the train extra: run `pip install '.[train]'` in the checkout.")
    import cv2
    import torch

    atexit.unregister(gc.freeze)  # PyTorch's extensions would report the frozen objects as leaks
    cv2.setNumThreads(1)  # training images are too small to gain from OpenCV's threads
    if thread_count:
        torch.set_num_threads(thread_count)
