"""`train finetune`: fit a finished model to labelled photos, with the same code as `edge adapt`."""

from pathlib import Path

import click

from edge.cli.adapt import format_metric_table, load_training_photos
from edge.cli.label_options import label_option
from edge.cli.options import EXISTING_FILE, track_progress
from edge.system.errors import UserError
from edge.system.files import write_atomically
from edge.system.text import escape_unprintable
from train.cli.options import OUTPUT_FILE, data_argument


@click.command()
@data_argument
@label_option
@click.option("--base", "base_path", type=EXISTING_FILE, help="The model to start from. Default: the shipped one.")
@click.option("--out", "output_path", type=OUTPUT_FILE, required=True, help="The model file to write.")
def finetune(
    data_directories: tuple[Path, ...], label_mapping: dict[str, str], base_path: Path | None, output_path: Path
) -> None:
    """Fit a model to your photos, and add their classes. Example: train finetune my-photos --out mine.onnx"""
    photos = [photo for directory in data_directories for photo in load_training_photos(directory, label_mapping)]
    from edge.adaptation.learning import build_fine_tuned_model, learn_from_samples, remove_adaptation, require_replay
    from edge.adaptation.metrics import evaluate_model
    from edge.adaptation.samples import SampleLoader, build_photo_labels
    from edge.inference.registry import SHIPPED_MODEL_PATH, verify_model
    from edge.inference.runtime import Model
    from edge.inference.scanner import Scanner

    given_model = Model(base_path or SHIPPED_MODEL_PATH)
    base_model = remove_adaptation(given_model)
    if base_model is not given_model:
        click.echo("Starting from the model without its station's adaptation. `edge export` writes those reviews.")
    require_replay(base_model)
    labels, skip_reasons = build_photo_labels(photos)
    loader = SampleLoader(Scanner(base_model), track_progress)
    samples = loader.load_photo_samples(labels, cache={})
    for reason in (*skip_reasons, *loader.skip_reasons):
        click.echo(escape_unprintable(f"Left out {reason}"))

    result = learn_from_samples(base_model, samples, labels_digest="")
    for note in result.notes:
        click.echo(escape_unprintable(note))
    if result.model is None or result.fit is None:
        raise UserError(f"These photos do not improve {base_model.version}, so no file was written. Add more photos.")
    model = build_fine_tuned_model(base_model, result.fit, len(samples))
    verify_model(model, "The new model")
    changes = evaluate_model(result.model, samples).list_changes(evaluate_model(base_model, samples))
    write_atomically(output_path, model.content)
    click.echo(format_metric_table("On your photos", changes))
    click.echo(f"Wrote {escape_unprintable(output_path)}. `edge model install` puts it in use.")
